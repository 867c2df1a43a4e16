"""The blend logits. The prior prefers a view whose ray is near the target's, and whose colour is consistent with the
other views'. A small network, which all the views share, corrects that."""

from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn

from quark_ns.cuda.kernels import VIEW_FEATURES, inconsistency
from quark_ns.cuda.structs import FEATHER
from quark_ns.network.batch import PriorInputs
from quark_ns.network.blocks import FromPlanes, ToPlanes, per_image, soft_sqrt
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import SCALE_PENALTY, Prior
from quark_ns.network.prior.cascade import LayerOutput, median_layer
from quark_ns.rendering.ldm import Layers, cell_centres, project, resize

PerView = Float[Tensor, "batch views channels height width"]
ViewWeights = Float[Tensor, "batch views"]

_ANGLE_POWER = 3.0
"""A view's prior weight is its ray's angle to the target's, to minus this power. The nearest two or three dominate."""
_INCONSISTENCY_PENALTY = 10.0
"""The logits that a view loses for each unit of colour difference, which is at most 0.2, from the other views."""
_GEOMETRY_FEATURES = 8
"""The channels that `_view_geometry` gives."""


class Blending(nn.Module):
    """Predicts each view's blend logit on each layer. It works at half the LDM's size, but for the colour term."""

    def __init__(self, prior: Prior) -> None:
        super().__init__()
        channels = prior.channels[2]
        self.colours = FromPlanes(prior.layers * VIEW_FEATURES, channels)
        self.geometry = FromPlanes(_GEOMETRY_FEATURES, channels)
        self.context = nn.Conv2d(prior.channels[1], channels, 2, stride=2)
        convolution = partial(nn.Conv2d, channels, channels, 3, padding=1)
        self.per_view = convolution()
        self.pooled = convolution()
        self.merge = convolution()
        self.head = ToPlanes(channels, prior.layers)

    def forward(
        self, inputs: PriorInputs, view_weights: ViewWeights, layers: LayerOutput
    ) -> Float[Tensor, "batch layers views height width"]:
        fine, (coarse_views, fine_views) = layers.disparities.detach(), inputs.blending_views
        coarse = fine[..., ::2, ::2].add(fine[..., 1::2, 1::2]).div_(2)
        logits, shares, geometry = _view_geometry(inputs, view_weights, coarse)
        colours = inconsistency(coarse_views, coarse, VIEW_FEATURES).flatten(2, 3).mul_(12)
        with mixed_precision(fine.device):
            context = per_image(self.context, layers.features)[:, None]
            hidden = (self.colours(colours) + self.geometry(geometry) + context).relu_()
            hidden = per_image(lambda images: self.per_view(images).relu_(), hidden)
            mean = (hidden.movedim(-1, 2) * shares.to(hidden.dtype)).sum(1)
            pooled = self.pooled(mean).movedim(1, -1)[:, None]
            correction = self.head((per_image(self.merge, hidden) + pooled).relu_())
        logits = resize((logits + 2 * correction).flatten(0, 1), fine.shape[2:]).unflatten(0, view_weights.shape)
        penalty = -_INCONSISTENCY_PENALTY * (1 + layers.inconsistency_gain[:, None])
        return torch.addcmul(logits, inconsistency(fine_views, fine, 1)[:, :, :, 0], penalty).transpose(1, 2)


def _view_geometry(inputs: PriorInputs, view_weights: ViewWeights, layers: Layers) -> tuple[PerView, PerView, PerView]:
    """The prior's logits, each view's share of the blend under them, and features of how it sees the median layer."""
    median, weights = median_layer(layers), view_weights[..., None, None, None]
    deviation, log_distance = _ray_differences(inputs, median)
    angle = deviation.square().sum(2, keepdim=True).sqrt() + SCALE_PENALTY * log_distance.abs()
    angle = angle + 0.03 * (angle * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True) + 1e-5

    projected = project(inputs.warps, torch.cat([layers[:, :1], median, layers[:, -1:]], 1))
    inside = 1 - torch.maximum(*projected[:, :, 1:2].abs().unbind(-1))
    shares = weights * (inside / (2 * FEATHER)).clamp(1e-4, 1) / angle**_ANGLE_POWER
    shares = shares / shares.sum(1, keepdim=True)
    typical = (shares * angle).sum(1, keepdim=True)
    features = [
        (angle / typical).log().clamp(-3, 3),
        soft_sqrt(deviation[:, :, :2] / typical),
        (4 * log_distance).clamp(-4, 4),
        (8 * inside).clamp(-1, 1),
        shares,
        soft_sqrt(_occlusion(inputs, projected, layers) / inputs.pixel_disparity[:, None, None, None, None]),
    ]
    return -_ANGLE_POWER * angle.log(), shares, torch.cat(features, 2)


def _ray_differences(inputs: PriorInputs, surface: Float[Tensor, "batch 1 height width"]) -> tuple[PerView, PerView]:
    """For each point of the surface: each view's unit ray less the target's, and the log ratio of their lengths."""
    _, _, height, width = surface.shape
    (fx, _, cx), (_, fy, cy), _ = inputs.intrinsics.movedim(0, -1)[..., None, None, None]
    near, far = inputs.depth_range.T[..., None, None, None]
    x, y = (cell_centres(width, surface) - cx) / fx, (cell_centres(height, surface)[:, None] - cy) / fy
    ray = torch.cat(torch.broadcast_tensors(x, y, x.new_ones(())), 1)
    length = ray.square().sum(1, keepdim=True).sqrt()
    ray, inverse_distance = (ray / length)[:, None], (torch.lerp(1 / far, 1 / near, surface) / length)[:, None]
    view_rays = ray - inputs.baselines[..., None, None] * inverse_distance
    ratio = view_rays.square().sum(2, keepdim=True).sqrt() + 1e-6
    return view_rays / ratio - ray, ratio.log()


def _occlusion(
    inputs: PriorInputs, projected: Float[Tensor, "batch views 3 height width 2"], layers: Layers
) -> PerView:
    """How far in front of the farthest layer, and of the nearest, each view's ray meets the middle layer.

    `projected` holds the farthest, the median and the nearest layer. The median is drawn into a z-buffer for each view.
    """
    size, views, _, height, width, _ = projected.shape
    columns, rows = inputs.z_buffer_size.T[..., None, None, None, None]
    x, y = (
        ((coordinate + 1) * (cells / 2 - 1) + 1).clamp_(min=0).clamp_(max=cells - 1).int()
        for coordinate, cells in zip(projected.nan_to_num().unbind(-1), (columns, rows), strict=True)
    )
    cells, count = (y * columns.int() + x).long().flatten(3), layers.shape[1]
    middle = layers[:, None, count // 2].flatten(2).expand(-1, views, -1)
    z_buffer = layers.new_zeros(size, views, inputs.z_buffer_cells).scatter_reduce_(2, cells[:, :, 1], middle, "amax")
    met = z_buffer.gather(2, cells[:, :, ::2].flatten(2)).view(size, views, 2, height, width)
    return (met - layers[:, None, :: count - 1]).clamp(min=0)
