"""The blend logits: the prior prefers views whose ray is near the target's, and whose colour agrees with the
others'. A small network, the same for each view, corrects it."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from quark_ns.cuda.kernels import VIEW_FEATURES, disagreement
from quark_ns.network.blocks import FromPlanes, ToPlanes, as_images, as_volume, compressed
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import Prior
from quark_ns.network.prior import fed_step
from quark_ns.network.refinement import Surface
from quark_ns.rendering.cuda_graphs import fed
from quark_ns.rendering.ldm import Layers, cell_centres, project, resize
from quark_ns.sources.source_views import FEATHER, SCALE_PENALTY, SourceViews

PerView = Float[Tensor, "views channels height width"]

_ANGLE_POWER = 3.0
_DISAGREEMENT_PENALTY = 10.0
_GEOMETRY_FEATURES = 8
_SHADOW_CELL, _LARGEST_SHADOW = 1.3, 1024


class Blending(nn.Module):
    def __init__(self, prior: Prior) -> None:
        super().__init__()
        channels = prior.channels[2]
        self.colours = FromPlanes(prior.layers * VIEW_FEATURES, channels)
        self.geometry = FromPlanes(_GEOMETRY_FEATURES, channels)
        self.context = nn.Conv2d(prior.channels[1], channels, 2, stride=2)
        self.own, self.others, self.together = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(3))
        self.head = ToPlanes(channels, prior.layers)

    def forward(self, sources: SourceViews, surface: Surface) -> Float[Tensor, "layers views height width"]:
        """It works at half the surface's size. Only the disagreement is taken at the full size."""
        layers = surface.positions.detach()
        coarse = layers[:, ::2, ::2].add(layers[:, 1::2, 1::2]).div_(2)
        logits, shares, geometry = _geometry(sources, coarse)
        colours = disagreement(sources, coarse, VIEW_FEATURES).flatten(1, 2).mul_(12)
        with mixed_precision(layers.device):
            hidden = (
                self.colours(colours) + self.geometry(geometry) + as_volume(self.context(as_images(surface.features)))
            )
            hidden = self.own(as_images(hidden.relu_())).relu_()
            others = self.others((hidden * shares.to(hidden.dtype)).sum(0, keepdim=True))
            correction = self.head(as_volume((self.together(hidden) + others).relu_()))
        logits = resize(logits + 2 * correction, layers.shape[1:])
        penalty = -_DISAGREEMENT_PENALTY * (1 + surface.distrust)
        return torch.addcmul(logits, disagreement(sources, layers, 1)[:, :, 0], penalty).transpose(0, 1)


def _geometry(sources: SourceViews, layers: Layers) -> tuple[PerView, PerView, PerView]:
    """The prior's logits, the shares that they give, and features of how each view sees the middle layers."""
    count, height, width = layers.shape
    middle = layers[count // 2 - 1 : count // 2 + 1].mean(0)
    (fx, _, cx), (_, fy, cy), _ = fed(sources, lambda own: own.frustum.camera.resized(1, 1).intrinsics)
    near, far = fed(sources, lambda own: (own.frustum.near, own.frustum.far))
    x, y = (cell_centres(width, layers) - cx) / fx, (cell_centres(height, layers) - cy) / fy
    ray = torch.stack(torch.broadcast_tensors(x, y[:, None], x.new_ones(())))
    length = ray.square().sum(0).sqrt()
    ray, nearness = ray / length, torch.lerp(1 / far, 1 / near, middle) / length
    theirs = ray - fed(sources, lambda own: own.baselines)[..., None, None] * nearness
    farther = theirs.square().sum(1, keepdim=True).sqrt() + 1e-6
    turn, scale = theirs / farther - ray, farther.log()
    fades = fed(sources, lambda own: own.fades)[:, None, None, None]
    angle = turn.square().sum(1, keepdim=True).sqrt() + SCALE_PENALTY * scale.abs()
    angle = angle + 0.03 * (angle * fades).sum(0) / fades.sum() + 1e-5

    spots = project(fed(sources, lambda own: own.warps), torch.stack([layers[0], middle, layers[-1]]))
    inside = 1 - torch.maximum(*spots[:, 1:2].abs().unbind(-1))
    weights = fades * (inside / (2 * FEATHER)).clamp(1e-4, 1) / angle**_ANGLE_POWER
    shares = weights / weights.sum(0)
    typical = (shares * angle).sum(0)
    hidden = compressed(_hidden_by(sources, spots, layers) / fed_step(sources, 4 * width))
    relative = (angle / typical).log().clamp(-3, 3)
    features = relative, compressed(turn[:, :2] / typical), (4 * scale).clamp(-4, 4), (8 * inside).clamp(-1, 1), shares
    return -_ANGLE_POWER * angle.log(), shares, torch.cat([*features, hidden], 1)


def shadow_size(sources: SourceViews, width: int) -> tuple[int, ...]:
    """The columns and rows of the views' shadow maps, for a grid of this width across the target."""
    focal = sources.frustum.camera.resized(width, 1).fx / _SHADOW_CELL
    widest = np.max([camera.field for camera in sources.cameras], 0)
    return tuple((widest * focal + 3).clip(max=_LARGEST_SHADOW).astype(int).tolist())


def _hidden_by(sources: SourceViews, spots: Float[Tensor, "views 3 height width 2"], layers: Layers) -> PerView:
    """How far in front of the farthest layer, and of the nearest, each view meets the surface."""
    views, _, _, width, _ = spots.shape
    columns, rows = shadow_size(sources, width)
    x, y = (
        ((spot + 1) * (size / 2 - 1) + 1).clamp(0, size - 1).int()
        for spot, size in zip(spots.nan_to_num().unbind(-1), (columns, rows), strict=True)
    )
    cells = (y * columns + x).long().flatten(2)
    middle = layers[len(layers) // 2].flatten().expand(views, -1)
    nearest = layers.new_zeros(views, rows * columns).scatter_reduce_(1, cells[:, 1], middle, "amax")
    met = nearest.gather(1, cells[:, ::2].flatten(1)).view(views, 2, *layers.shape[1:])
    return (met - layers[:: len(layers) - 1]).clamp(min=0)
