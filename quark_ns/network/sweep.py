"""The plane sweep: its evidence enters the volume, and the volume corrects its depths."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from quark_ns.cuda.kernels import MATCH_FEATURES
from quark_ns.network.blocks import (
    FromPlanes,
    Norm,
    PlainBlock,
    ToPlanes,
    Volume,
    as_images,
    as_volume,
    compressed,
    enlarged,
)
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import Grid, Preset, Prior
from quark_ns.network.prior import Belief, match, to_layers
from quark_ns.rendering.cuda_graphs import fed
from quark_ns.rendering.ldm import Layers, cell_centres, resize
from quark_ns.sources.source_views import SourceViews


@dataclass(frozen=True)
class Evidence:
    belief: Belief
    """The prior's."""
    probability: Layers
    levels: list[Volume]
    """With the first step's layers. Level k has a zoom of 2ᵏ, up to the sweep's."""

    def at(self, layers: int, level: int, grid: Grid) -> Volume:
        """Layers that have collapsed into one stand side by side in its channels."""
        volume = enlarged(self.levels[min(level, len(self.levels) - 1)], grid)
        return volume.unflatten(0, (layers, -1)).permute(0, 2, 3, 1, 4).flatten(3)

    def layer_logits(self, layers: int, grid: Grid) -> tuple[Layers, Layers]:
        return to_layers(F.adaptive_avg_pool2d(self.probability, grid), layers)


class Sweep(nn.Module):
    def __init__(self, preset: Preset, prior: Prior) -> None:
        super().__init__()
        self.prior, self.layers, channels = prior, preset.steps[0].layers, preset.channels
        band = prior.planes // self.layers
        self.costs = FromPlanes(band * MATCH_FEATURES, channels)
        self.hints = FromPlanes(band * 4, channels)
        self.means = FromPlanes(MATCH_FEATURES, channels)
        self.first = PlainBlock(channels)
        self.downs = nn.ModuleList(
            nn.Conv2d(channels, channels, 2, stride=2) for _ in range(prior.zoom.bit_length() - 1)
        )
        self.blocks = nn.ModuleList(PlainBlock(channels) for _ in self.downs)
        self.norm, self.direct = Norm(), ToPlanes(channels, band)
        self.correction = ToPlanes(channels, prior.planes // preset.steps[-1].layers)
        self.softening = nn.Parameter(torch.zeros(()))

    def forward(self, sources: SourceViews, grid: Grid) -> Evidence:
        size = grid[0] * self.prior.zoom, grid[1] * self.prior.zoom
        positions = cell_centres(self.prior.planes, self.softening)[:, None, None].expand(-1, *size).contiguous()
        matches = match(sources, positions)
        probability = matches.logits.softmax(0)
        beyond = compressed(16 * (positions - fed(sources, partial(_rough_positions, size)).clamp(0, 1)))
        counts = fed(sources, partial(_sparse_points, positions.shape))
        hints = torch.stack([2 * probability.sqrt(), probability.cumsum(0) - 0.5, (16 * counts).log1p_(), beyond], 1)
        with mixed_precision(positions.device):
            volume = self.costs(matches.relative.view(self.layers, -1, *size))
            volume = volume + self.hints(hints.view(self.layers, -1, *size)) + self.means(matches.mean[None])
            levels = [self.first(volume)]
            for down, block in zip(self.downs, self.blocks, strict=True):
                levels.insert(0, block(as_volume(down(as_images(levels[0]).relu()))))
        return Evidence(Belief(positions, matches.logits, 1 / len(positions)), probability, levels)

    def corrected(self, evidence: Evidence, volume: Volume) -> Belief:
        positions, logits = evidence.belief.positions, evidence.belief.logits
        with mixed_precision(positions.device):
            direct, correction = self.direct(evidence.levels[-1]), self.correction(self.norm(volume))
        correction = resize(correction, positions.shape[1:]).flatten(0, 1) + direct.flatten(0, 1)
        return replace(evidence.belief, logits=logits * (-4 * self.softening).exp() + 2 * correction)


def _rough_positions(size: Grid, sources: SourceViews) -> np.ndarray:
    return sources.frustum.position(1 / sources.surface.seen_by(sources.frustum.camera.resized(*size[::-1])))


def _sparse_points(size: tuple[int, ...], sources: SourceViews) -> Layers:
    """How many sparse points lie at each voxel."""
    shape = np.array(size)[:, None]
    points = (sources.frustum.locate(sources.sparse_points)[::-1] * shape - 0.5).clip(0, shape - 1 - 1e-6)
    low, strides = points.astype(int), np.array([size[1] * size[2], size[2], 1])
    beyond, first = (points - low).astype(np.float32), torch.from_numpy(np.einsum("i,in->n", strides, low))
    shares, counts = (1 - beyond, beyond), torch.zeros(math.prod(size))
    for corner in product((0, 1), repeat=3):
        weights = math.prod(shares[side][axis] for axis, side in enumerate(corner))
        counts[int(strides @ corner) :].index_add_(0, first, torch.as_tensor(weights))
    return counts.view(size)
