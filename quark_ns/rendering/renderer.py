"""Rendering one LDM: in one native pass or, for training, layer by layer with gradients."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_common.rendering import Colour, Rendering
from quark_ns.cuda import kernels
from quark_ns.cuda.structs import PackedViews
from quark_ns.rendering.ldm import LayeredDepthMap, resize, transmittances
from quark_ns.sources.source_views import SourceViews

Images = Float[Tensor, "1 channels height width"]

_FILL_POOLING = 4
"""Holes are filled from an image this many times smaller, since the fill is a blur anyway."""
_FILL_PREFERENCE = 8
"""How much more a covered pixel counts, in filling a hole, than the blur from the next coarser level."""


@dataclass(frozen=True)
class RenderInputs:
    """All that the renderer needs beside the LDM, as tensors."""

    size: tuple[int, int]
    """The picture's height and width."""
    depth_range: Float[Tensor, "2"]
    """The z-depths of the near and far planes."""
    photos: PackedViews
    mattes: PackedViews | None
    """The photos' alphas as grey photos, if any has one."""
    background: Float[Tensor, "3"]

    @staticmethod
    def of(sources: SourceViews, background: Colour) -> "RenderInputs":
        frustum, mattes = sources.frustum, None
        if any(pyramid.has_alpha for pyramid in sources.pyramids):
            pyramids = [pyramid.matte for pyramid in sources.pyramids]
            mattes = replace(sources, pyramids=pyramids, gains=np.ones_like(sources.gains)).packed()
        size, depth_range = (frustum.camera.height, frustum.camera.width), sources.tensor((frustum.near, frustum.far))
        return RenderInputs(size, depth_range, sources.packed(), mattes, sources.tensor(background))


def render(ldm: LayeredDepthMap, inputs: RenderInputs) -> Rendering:
    """Blends the photos on each layer, and composites the layers. The result is differentiable if the LDM is."""
    colour, alpha, depth = _on_black(ldm, inputs.photos, inputs)
    if inputs.mattes is not None:
        alpha = _on_black(ldm, inputs.mattes, inputs)[0][0].clamp(0, 1)
    return Rendering(torch.addcmul(colour, 1 - alpha, inputs.background[:, None, None]), alpha, depth)


def _on_black(ldm: LayeredDepthMap, views: PackedViews, inputs: RenderInputs) -> tuple[Tensor, Tensor, Tensor]:
    """The colour on a black background, the layers' alpha, and the depth."""
    differentiable = ldm.alpha_logits.requires_grad
    image = _layer_by_layer(ldm, views, inputs) if differentiable else kernels.composite(ldm, views, inputs.size)
    colour, coverage, alpha, depth = image[None].split([3, 1, 1, 1], 1)
    opacity = alpha.detach()
    colour = _fill_holes(colour, (2 * coverage.detach() / opacity.clamp(min=1e-6)).clamp_(max=1), opacity)
    if ldm.sharpening is not None:
        colour = _sharpened(colour, resize(ldm.sharpening[None], inputs.size))
    return colour[0], alpha[0, 0], depth[0, 0]


def _layer_by_layer(ldm: LayeredDepthMap, views: PackedViews, inputs: RenderInputs) -> Float[Tensor, "6 height width"]:
    """Computes what `kernels.composite` does, with gradients."""
    disparities, alphas = ldm.disparities(inputs.size), resize(ldm.alpha_logits[None], inputs.size)[0].sigmoid()
    weights = alphas * transmittances(alphas)
    colour = (weights[:, None] * kernels.blend(views, disparities, resize(ldm.blend_logits, inputs.size))).sum(0)
    alpha, (near, far) = weights.sum(0, keepdim=True), inputs.depth_range
    depth = (weights / torch.lerp(1 / far, 1 / near, disparities)).sum(0) / alpha.clamp(min=1e-6)
    return torch.cat([colour, alpha, depth])


def _fill_holes(colour: Images, covered: Images, alpha: Images) -> Images:
    """Push-pull filling: a pixel that no photo covers takes a blur of the covered ones, wider the farther they are."""
    levels = [_pooled(torch.cat([colour, alpha], 1) * (covered + 1e-6), _FILL_POOLING)]
    while max(levels[-1].shape[2:]) > 1:
        levels.append(_pooled(_blurred(levels[-1]), 2))
    fill = levels[-1][:, :3] / levels[-1][:, 3:].clamp(min=1e-12)
    for level in levels[-2::-1]:
        known, weight = level.split([3, 1], 1)
        coarser_weight = (1 - weight) / _FILL_PREFERENCE
        fill = torch.addcmul(known, coarser_weight, resize(fill, level.shape[2:])) / (weight + coarser_weight)
    return torch.lerp(resize(fill, colour.shape[2:]) * alpha, colour, covered)


def _sharpened(colour: Images, gains: Images) -> Images:
    """Adds each band of a Laplacian pyramid of the picture to it, times that band's gain."""
    size, result, finer, small = colour.shape[2:], colour, colour, colour
    for gain, pooling in zip(gains.split(1, 1), (1, 2, 4), strict=True):
        small = _blurred(_pooled(small, pooling))
        coarser = resize(small, size)
        result, finer = torch.addcmul(result, gain, finer - coarser), coarser
    return result


def _pooled(images: Images, factor: int) -> Images:
    return images if factor == 1 else F.avg_pool2d(images, factor, ceil_mode=True)


def _blurred(images: Images) -> Images:
    """Applies a 3×3 binomial filter."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    padded = padded[..., 1:] + padded[..., :-1]
    padded = padded[..., 1:] + padded[..., :-1]
    padded = padded[..., 1:, :] + padded[..., :-1, :]
    return (padded[..., 1:, :] + padded[..., :-1, :]) / 16
