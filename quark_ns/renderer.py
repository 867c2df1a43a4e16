"""The differentiable LDM renderer, for training. `cuda/composite.h` computes the same in one pass."""

import torch
import torch.nn.functional as F

from ns_common.rendering import Colour, Rendering
from quark_ns.ldm import LayeredDepthMap, positions, project, resize, transmittances
from quark_ns.sources import FEATHER, UNSEEN, SourceViews


def render(ldm: LayeredDepthMap, sources: SourceViews, background: Colour) -> Rendering:
    target = sources.frustum.camera
    size = target.height, target.width
    layers = positions(resize(ldm.depth_logits[None], size)[0])
    alphas = resize(ldm.alpha_logits[None], size)[0].sigmoid()
    weights = alphas * transmittances(alphas)
    shares = resize(ldm.blend_logits, size).softmax(1).unbind(1)

    blended = layers.new_zeros(len(layers), 4, *size)
    for warp, photo, share in zip(layers.new_tensor(sources.warps), sources.photos, shares, strict=True):
        grid = project(warp[None], layers)[0]
        across, down = grid.detach().abs().unbind(-1)
        seen = ((1 - torch.maximum(across, down)) / (2 * FEATHER)).clamp(UNSEEN, 1)
        texture = photo.to(layers).permute(2, 0, 1).expand(len(layers), -1, -1, -1)
        samples = F.grid_sample(texture, grid, padding_mode="border", align_corners=False)
        blended = torch.addcmul(blended, samples, (share * seen)[:, None])
    colours, usable = blended.split([3, 1], 1)

    alpha = weights.sum(0)
    colour = (colours * (weights[:, None] / usable.clamp(min=1e-12))).sum(0)
    depth = (weights * sources.frustum.depth(layers)).sum(0) / alpha.clamp(min=1e-6)
    return Rendering(colour + (1 - alpha) * colour.new_tensor(background)[:, None, None], alpha, depth)
