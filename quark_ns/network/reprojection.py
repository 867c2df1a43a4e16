"""Carrying features between the target's layers and the source views: back-projection, and rendering to the views."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from quark_ns.cuda import kernels
from quark_ns.network.batch import Warps
from quark_ns.network.blocks import Planes, ViewFeatures, Volume
from quark_ns.network.presets import Grid
from quark_ns.rendering.ldm import Layers, project, transmittances

_BILINEAR = 0
"""ATen's number for `mode="bilinear"`."""
_ZERO_PADDING = 0
"""ATen's number for `padding_mode="zeros"`."""


def back_project(
    features: ViewFeatures, warps: Warps, disparities: Layers
) -> Float[Tensor, "batch views channels voxels"]:
    """Samples each view's features at each point of the layers. A point outside a view gets zeros."""
    points = project(warps, disparities).flatten(0, 1).flatten(1, 2)
    samples = F.grid_sample(features.flatten(0, 1).permute(0, 3, 1, 2), points, align_corners=False)
    return samples.flatten(2).unflatten(0, features.shape[:2])


def render_to_views(
    appearance: Volume, alphas: Layers, disparities: Layers, warps: Warps, grid: Grid
) -> Float[Tensor, "batch views rows columns channels+1"]:
    """Splats each layer into each view, and composites the layers there. The last channel is the alpha.

    Where splats pile up they are averaged. Where they thin out the layer turns clear, so a hole shows what is behind.
    """
    if kernels.can_fuse(appearance, alphas):
        return kernels.render_to_views(appearance, alphas, disparities, warps, grid)
    return render_to_views_in_torch(appearance, alphas, disparities, warps, grid)


def render_to_views_in_torch(
    appearance: Volume, alphas: Layers, disparities: Layers, warps: Warps, grid: Grid
) -> Float[Tensor, "batch views rows columns channels+1"]:
    alphas = alphas[:, :, None]
    values = torch.cat([appearance.movedim(-1, 2) * alphas, alphas, torch.ones_like(alphas)], 2).contiguous()
    views = []
    for points in project(warps, disparities.detach()).unbind(1):
        layers = _Splat.apply(values.flatten(0, 1), points.flatten(0, 1), grid).unflatten(0, values.shape[:2])
        splatted, density = layers.split([values.shape[2] - 1, 1], 2)
        scale = 1 / density.clamp(min=1)
        opacity = splatted[:, :, -1:] * scale
        # `splatted` is premultiplied, so each layer needs only the transmittance in front of it.
        views.append((splatted * (transmittances(opacity, dim=1) * scale)).sum(1))
    return torch.stack(views, 1).movedim(2, -1)


class _Splat(torch.autograd.Function):
    """Bilinear splatting, which is the transpose of bilinear sampling. The points get no gradient."""

    @staticmethod
    def forward(context: Any, values: Planes, points: Tensor, grid: Grid) -> Planes:
        context.save_for_backward(points)
        like, only_the_image = values.new_empty(*values.shape[:2], *grid), [True, False]
        transpose = torch.ops.aten.grid_sampler_2d_backward
        return transpose(values, like, points, _BILINEAR, _ZERO_PADDING, False, only_the_image)[0]

    @staticmethod
    def backward(context: Any, gradient: Planes) -> tuple[Planes, None, None]:
        return F.grid_sample(gradient, context.saved_tensors[0], align_corners=False), None, None
