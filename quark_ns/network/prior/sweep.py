"""The plane sweep. Its cost volume is an input of Update & Fuse, whose last volume then corrects its depth logits."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import nn

from quark_ns.cuda.kernels import MATCH_FEATURES
from quark_ns.network.batch import PriorInputs
from quark_ns.network.blocks import (
    FromPlanes,
    ResidualBlock,
    RmsNorm,
    ToPlanes,
    Volume,
    per_image,
    soft_sqrt,
    upsampled,
)
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import Grid, Preset, Prior
from quark_ns.network.prior.cost_volume import DepthDistribution, cost_volume, to_layers
from quark_ns.rendering.ldm import Layers, cell_centres, resize

_DEPTH_CUES = 4
"""For each plane: its probability, the cumulative probability, its points, and its offset from the proxy geometry."""


@dataclass(frozen=True)
class SweepOutput:
    """The sweep's depth distribution before any correction, and features of its cost volume."""

    distribution: DepthDistribution
    probability: Layers
    """The softmax of that distribution's logits."""
    pyramid: list[Volume]
    """The features, with the first step's number of layers. Level k has a zoom of 2ᵏ, up to the sweep's."""

    def features(self, layers: int, level: int, grid: Grid) -> Volume:
        """The features for one step. Those of layers that have collapsed into one are concatenated."""
        volume = upsampled(self.pyramid[min(level, len(self.pyramid) - 1)], grid)
        return volume.unflatten(1, (layers, -1)).movedim(2, -2).flatten(-2)

    def layer_logits(self, layers: int, grid: Grid) -> tuple[Layers, Layers]:
        """The depth and alpha logits of banded layers that stand for the distribution."""
        return to_layers(F.adaptive_avg_pool2d(self.probability, grid), layers)


class PlaneSweep(nn.Module):
    """Matches the photos on planes evenly spaced in disparity. Each layer of the volume takes a band of them."""

    def __init__(self, preset: Preset, prior: Prior) -> None:
        super().__init__()
        self.layers, channels = preset.steps[0].layers, preset.channels
        band, halvings = prior.planes // self.layers, prior.zoom.bit_length() - 1
        self.costs = FromPlanes(band * MATCH_FEATURES, channels)
        self.depth_cues = FromPlanes(band * _DEPTH_CUES, channels)
        self.means = FromPlanes(MATCH_FEATURES, channels)
        self.first = ResidualBlock(channels)
        self.downs = nn.ModuleList(nn.Conv2d(channels, channels, 2, stride=2) for _ in range(halvings))
        self.blocks = nn.ModuleList(ResidualBlock(channels) for _ in range(halvings))
        self.norm = RmsNorm()
        self.direct = ToPlanes(channels, band)
        self.correction = ToPlanes(channels, prior.planes // preset.steps[-1].layers)
        self.log_temperature = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: PriorInputs) -> SweepOutput:
        counts = inputs.point_counts
        size, planes, *grid = counts.shape
        disparities = cell_centres(planes, counts)[:, None, None].expand_as(counts).contiguous()
        costs = cost_volume(inputs.matching_views[0], disparities)
        probability = costs.logits.softmax(1)
        offsets = soft_sqrt(16 * (disparities - inputs.proxy_disparity[:, None].clamp(0, 1)))
        cues = torch.stack([2 * probability.sqrt(), probability.cumsum(1) - 0.5, (16 * counts).log1p_(), offsets], 2)
        in_bands = size, self.layers, -1, *grid
        with mixed_precision(counts.device):
            volume = self.costs(costs.relative.view(in_bands)) + self.depth_cues(cues.view(in_bands))
            pyramid = [self.first(volume + self.means(costs.mean[:, None]))]
            for down, block in zip(self.downs, self.blocks, strict=True):
                pyramid.insert(0, block(per_image(down, pyramid[0].relu())))
        return SweepOutput(DepthDistribution(disparities, costs.logits, 1 / planes), probability, pyramid)

    def corrected(self, sweep: SweepOutput, volume: Volume) -> DepthDistribution:
        """The sweep's distribution, with corrections from its own finest features and from the last volume."""
        logits = sweep.distribution.logits
        with mixed_precision(logits.device):
            direct, correction = self.direct(sweep.pyramid[-1]), self.correction(self.norm(volume))
        correction = resize(correction.flatten(0, 1), logits.shape[2:]).view_as(logits) + direct.flatten(1, 2)
        return replace(sweep.distribution, logits=logits * (-4 * self.log_temperature).exp() + 2 * correction)
