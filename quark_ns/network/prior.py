"""The matching prior, which is ours: a plane sweep gives the LDM that the network then corrects."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from quark_ns.cuda.kernels import disagreement, sweep
from quark_ns.ldm import Layers, cell_centres, positions, resize
from quark_ns.network.blocks import Volume, as_images, as_volume
from quark_ns.network.presets import Grid, Prior
from quark_ns.sources import SourceViews

Planes = Float[Tensor, "height width planes"]
"""Farthest plane first."""

_TEMPERATURE, _LEAST_TEMPERATURE = 0.1, 5e-4
_WIDE_POOLING = 4
_LOWEST_LOGIT = -30.0
_LEAST_MASS = 1e-4
_ANGLE_POWER = 3.0
_DISAGREEMENT_PENALTY = 10.0
EVIDENCE_PER_PLANE = 3


@dataclass(frozen=True)
class Matches:
    logits: Planes
    """Of the depth of the surface that the target sees, at the LDM's size."""
    probability: Planes
    cost: Planes
    """These two are at the size of the network's last step."""

    def evidence(self, layers: int, grid: Grid) -> Volume:
        """For each voxel, scale-free descriptions of the planes in its band."""
        cost, probability = _pooled(self.cost, grid), _pooled(self.probability, grid)
        relative = ((cost + _LEAST_TEMPERATURE) / (cost.amin(-1, keepdim=True) + _LEAST_TEMPERATURE)).log()
        parts = relative, 4 * probability, probability.cumsum(-1)
        return torch.cat([part.unflatten(-1, (layers, -1)) for part in parts], -1).permute(2, 0, 1, 3)

    def layer_logits(self, layers: int, grid: Grid) -> tuple[Layers, Layers]:
        return to_layers(_pooled(self.probability, grid), layers)


def match(sources: SourceViews, prior: Prior, grid: Grid, last_zoom: int) -> Matches:
    """Sweeps, averages the cost over a narrow and a wide window, and scales it by each pixel's best."""
    rows, columns = grid
    raw = as_images(sweep(sources, columns * prior.zoom, rows * prior.zoom, prior.planes)[None])
    pooled = F.avg_pool2d(raw, _WIDE_POOLING)
    cost = as_volume(_box(raw).lerp_(resize(_box(pooled), raw.shape[2:]), 0.5))[0]
    best = cost.amin(-1, keepdim=True)
    logits = cost.sub_(best).div_(-_TEMPERATURE * best - _LEAST_TEMPERATURE).clamp_(min=_LOWEST_LOGIT)
    small = rows * last_zoom, columns * last_zoom
    return Matches(logits, _pooled(logits.softmax(-1), small), _pooled(as_volume(raw)[0], small))


def to_layers(probability: Planes, layers: int) -> tuple[Layers, Layers]:
    """Depth and alpha logits with which each layer gets its band's mass, at the mean depth within the band."""
    height, width, planes = probability.shape
    band = torch.eye(layers, device=probability.device).repeat_interleave(planes // layers, 1)
    within = cell_centres(planes // layers, probability).repeat(layers)
    sums = torch.cat([band * within, band * (1 - within), band.cumsum(0) - band]) @ probability.reshape(-1, planes).T
    nearer, farther, behind = (sums + _LEAST_MASS).view(3, layers, height, width).unbind()
    return 0.5 * (nearer / farther).log(), ((nearer + farther) / behind).log()


def blend_logits(
    sources: SourceViews, depth_logits: Layers, residual: Float[Tensor, "layers views h w"]
) -> Float[Tensor, "layers views height width"]:
    """Prefers views whose ray is near the target's, and whose colour agrees with the others'."""
    camera = sources.frustum.camera.resized(residual.shape[3], residual.shape[2])
    rays = F.normalize(residual.new_tensor(camera.rays(camera.pixel_centres()) @ camera.pose[:3, :3]), dim=-1)
    baselines = residual.new_tensor(sources.baselines)
    squared = baselines.square().sum(1)[:, None, None]
    # A step along the ray changes no angle, but it does change the scale, so it still counts for something.
    across = (squared - 0.75 * torch.einsum("vi,hwi->vhw", baselines, rays).square()).sqrt()
    logits = resize(residual - _ANGLE_POWER * (across + 0.1).log(), depth_logits.shape[1:])
    return logits.sub_(disagreement(sources, positions(depth_logits.detach())), alpha=_DISAGREEMENT_PENALTY)


def _box(images: Tensor) -> Tensor:
    return F.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)


def _pooled(planes: Planes, grid: Grid) -> Planes:
    return as_volume(F.avg_pool2d(as_images(planes[None]), len(planes) // grid[0]))[0]
