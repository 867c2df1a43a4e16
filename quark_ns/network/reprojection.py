"""Carrying values between the layers and the source views."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from quark_ns.cuda import kernels
from quark_ns.network.blocks import Images, Volume, as_images, as_volume
from quark_ns.network.presets import Grid
from quark_ns.rendering.ldm import Layers, project, transmittances

Warps = Float[Tensor, "views 3 4"]

_BILINEAR, _ZERO_PADDING = 0, 0


def back_project(images: Images, warps: Warps, layers: Layers) -> Float[Tensor, "views channels voxels"]:
    """Each view's image at each point of the layers; zero outside the view."""
    return F.grid_sample(images, project(warps, layers).flatten(1, 2), align_corners=False).flatten(2)


def render_to_views(
    appearance: Volume, alphas: Layers, layers: Layers, warps: Warps, grid: Grid
) -> Float[Tensor, "views rows columns channels+1"]:
    """Splats each layer into each view, and composites there. The last channel is the alpha.

    Where splats pile up they are averaged. Where they thin out the layer turns clear, so a hole shows what is behind.
    """
    if kernels.suffices(appearance, alphas):
        return kernels.render_to_views(appearance, alphas, layers, warps, grid)
    return render_to_views_in_torch(appearance, alphas, layers, warps, grid)


def render_to_views_in_torch(
    appearance: Volume, alphas: Layers, layers: Layers, warps: Warps, grid: Grid
) -> Float[Tensor, "views rows columns channels+1"]:
    alphas = alphas[:, None]
    values = torch.cat([as_images(appearance) * alphas, alphas, torch.ones_like(alphas)], 1).contiguous()
    views = []
    for points in project(warps, layers.detach()):
        splatted, cover = _Splat.apply(values, points, grid).split([values.shape[1] - 1, 1], 1)
        scale = 1 / cover.clamp(min=1)
        opacity = splatted[:, -1:] * scale
        # `splatted` is premultiplied, so each layer needs only the transmittance in front of it.
        views.append((splatted * (transmittances(opacity) * scale)).sum(0))
    return as_volume(torch.stack(views))


class _Splat(torch.autograd.Function):
    """The transpose of bilinear sampling. The points get no gradient."""

    @staticmethod
    def forward(context: Any, values: Images, points: Tensor, grid: Grid) -> Images:
        context.save_for_backward(points)
        shape = values.new_empty(*values.shape[:2], *grid)
        wanted = [True, False]
        return torch.ops.aten.grid_sampler_2d_backward(values, shape, points, _BILINEAR, _ZERO_PADDING, False, wanted)[
            0
        ]

    @staticmethod
    def backward(context: Any, gradient: Images) -> tuple[Images, None, None]:
        return F.grid_sample(gradient, context.saved_tensors[0], align_corners=False), None, None
