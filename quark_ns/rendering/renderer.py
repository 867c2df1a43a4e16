"""Drawing an LDM: in one native pass, or layer by layer with gradients."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_common.rendering import Colour, Rendering
from quark_ns.cuda import kernels
from quark_ns.rendering.cuda_graphs import fed
from quark_ns.rendering.ldm import LayeredDepthMap, resize, transmittances
from quark_ns.sources.source_views import SourceViews

FOCUS_BANDS = 3
_FILL_POOLING = 4
_FILL_PREFERENCE = 8
"""How much more a nearby covered pixel counts than the wider blur."""

Images = Float[Tensor, "1 channels height width"]


def render(ldm: LayeredDepthMap, sources: SourceViews, background: Colour) -> Rendering:
    """Differentiable if the LDM is."""
    colour, alpha, depth = _drawn(ldm, sources)
    if any(textures.has_alpha for textures in sources.textures):
        mattes = replace(sources, textures=[own.matte for own in sources.textures], gains=np.ones_like(sources.gains))
        alpha = _drawn(ldm, mattes)[0][0].clamp(0, 1)
    return Rendering(torch.addcmul(colour, 1 - alpha, fed(sources, lambda _: background)[:, None, None]), alpha, depth)


def _drawn(ldm: LayeredDepthMap, sources: SourceViews) -> tuple[Tensor, Tensor, Tensor]:
    """The colour on black, the layers' alpha, and the depth."""
    image = _layer_by_layer(ldm, sources) if ldm.alpha_logits.requires_grad else kernels.composite(ldm, sources)
    colour, cover, alpha, depth = image[None].split([3, 1, 1, 1], 1)
    opacity = alpha.detach()
    colour = _filled(colour, (2 * cover.detach() / opacity.clamp(min=1e-6)).clamp_(max=1), opacity)
    if ldm.focus is not None:
        colour = _focused(colour, resize(ldm.focus[None], colour.shape[2:]))
    return colour[0], alpha[0, 0], depth[0, 0]


def _layer_by_layer(ldm: LayeredDepthMap, sources: SourceViews) -> Float[Tensor, "6 height width"]:
    size = sources.frustum.camera.height, sources.frustum.camera.width
    layers = ldm.positions(size)
    alphas = resize(ldm.alpha_logits[None], size)[0].sigmoid()
    weights = alphas * transmittances(alphas)
    colour = (weights[:, None] * kernels.blend(sources, layers, resize(ldm.blend_logits, size))).sum(0)
    alpha = weights.sum(0, keepdim=True)
    return torch.cat([colour, alpha, (weights * sources.frustum.depth(layers)).sum(0) / alpha.clamp(min=1e-6)])


def _filled(colour: Images, covered: Images, alpha: Images) -> Images:
    """Where no photo covers a pixel, it takes a blur of those that are covered, the wider the farther they are."""
    levels = [_pooled(torch.cat([colour, alpha], 1) * (covered + 1e-6), _FILL_POOLING)]
    while max(levels[-1].shape[2:]) > 1:
        levels.append(_pooled(_blurred(levels[-1]), 2))
    fill = levels[-1][:, :3] / levels[-1][:, 3:].clamp(min=1e-12)
    for level in levels[-2::-1]:
        known, weight = level.split([3, 1], 1)
        wider = (1 - weight) / _FILL_PREFERENCE
        fill = torch.addcmul(known, wider, resize(fill, level.shape[2:])) / (weight + wider)
    return torch.lerp(resize(fill, colour.shape[2:]) * alpha, colour, covered)


def _focused(colour: Images, focus: Images) -> Images:
    size, result, finer, small = colour.shape[2:], colour, colour, colour
    for gain, pooling in zip(focus.split(1, 1), (1, 2, 4), strict=True):
        small = _blurred(_pooled(small, pooling))
        coarser = resize(small, size)
        result, finer = torch.addcmul(result, gain, finer - coarser), coarser
    return result


def _pooled(images: Images, factor: int) -> Images:
    return images if factor == 1 else F.avg_pool2d(images, factor, ceil_mode=True)


def _blurred(images: Images) -> Images:
    """A 3×3 binomial filter."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    padded = padded[..., 1:] + padded[..., :-1]
    padded = padded[..., 1:] + padded[..., :-1]
    padded = padded[..., 1:, :] + padded[..., :-1, :]
    return (padded[..., 1:, :] + padded[..., :-1, :]) / 16
