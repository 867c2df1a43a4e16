"""The two cascade stages, which lead from the sweep's depths to the LDM's.

Each stage doubles the grid, and matches the photos again at hypotheses drawn from the stage before. The second
stage's hypotheses become the layers, so no layer is spent on empty space.
"""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from quark_ns.cuda.kernels import MATCH_FEATURES, quantiles
from quark_ns.network.batch import PriorInputs
from quark_ns.network.blocks import Features, FromPlanes, ResidualBlock, ToPlanes, UNetLevel, soft_sqrt, upsampled
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import Prior
from quark_ns.network.prior.cost_volume import CostVolume, DepthDistribution, box_filtered, cost_volume
from quark_ns.rendering.ldm import SHARPENING_BANDS, Layers

PerTarget = Float[Tensor, "batch 1 1 1"]

_TEMPERING = 0.7
"""The first stage draws from the sweep's probability to this power, so that it misses no lesser peak."""
_OPAQUE_LOGIT = 12.0
"""The alpha logit with which the farthest layer starts. Its sigmoid is within 1e-5 of 1."""


@dataclass(frozen=True)
class LayerOutput:
    """All of the LDM but its blend logits, and what the blending network needs for those."""

    disparities: Layers
    alpha_logits: Layers
    sharpening: Float[Tensor, "batch bands height width"]
    inconsistency_gain: Layers
    """A view's colour inconsistency on a layer counts against it in proportion to 1 plus this."""
    features: Features


class CostEmbedding(nn.Module):
    """Maps a stage's cost volume, and the spacing and slope of its hypotheses, to one image of features."""

    def __init__(self, hypotheses: int, channels: int) -> None:
        super().__init__()
        self.costs = FromPlanes(hypotheses * MATCH_FEATURES, channels)
        self.hypotheses = FromPlanes(MATCH_FEATURES + hypotheses + 3, channels)

    def forward(self, costs: CostVolume, disparities: Layers, pixel: PerTarget) -> Features:
        median = median_layer(disparities)
        offsets = disparities - median, median - box_filtered(median), *torch.gradient(median, dim=(2, 3))
        shape = torch.cat([costs.mean, soft_sqrt(torch.cat(offsets, 1) / pixel)], 1)
        with mixed_precision(disparities.device):
            return self.costs(2 * costs.relative.flatten(1, 2)) + self.hypotheses(shape)


class DepthStage(nn.Module):
    """The first cascade stage. A U-Net corrects the depth distribution that its matching costs give."""

    def __init__(self, prior: Prior) -> None:
        super().__init__()
        self.count, channels = prior.hypotheses, prior.channels[0]
        inner = channels * 4 // 3
        coarsest = UNetLevel(inner, inner, ResidualBlock(inner))
        self.embedding = CostEmbedding(self.count, channels)
        self.head = ToPlanes(channels, self.count + 1)
        self.body = nn.Sequential(
            ResidualBlock(channels),
            UNetLevel(channels, inner, ResidualBlock(inner), coarsest, ResidualBlock(inner)),
            ResidualBlock(channels),
        )

    def forward(self, inputs: PriorInputs, coarse: DepthDistribution) -> tuple[DepthDistribution, Features]:
        pixel = inputs.pixel_disparity[:, None, None, None]
        spacing = (pixel / 4).clamp(min=coarse.resolution / self.count)
        disparities = _resampled(replace(coarse, logits=coarse.logits.detach() * _TEMPERING), self.count, spacing)
        costs = cost_volume(inputs.matching_views[1], disparities)
        features = self.embedding(costs, disparities, pixel)
        with mixed_precision(disparities.device):
            features = self.body(features)
            correction, gain = self.head(features).split([self.count, 1], 1)
        logits = torch.addcmul(2 * correction, costs.logits, 1 + gain)
        return DepthDistribution(disparities, logits, pixel / 2), features


class LayerStage(nn.Module):
    """The second cascade stage. A U-Net shifts its hypotheses, which become the layers, and predicts their alphas."""

    def __init__(self, prior: Prior) -> None:
        super().__init__()
        self.count, channels, inner = prior.layers, prior.channels[1], prior.channels[0]
        self.embedding = CostEmbedding(self.count, channels)
        self.context = nn.Linear(prior.channels[0], channels)
        self.body = nn.Sequential(
            ResidualBlock(channels), UNetLevel(channels, inner, ResidualBlock(inner)), ResidualBlock(channels)
        )
        self.head = ToPlanes(channels, 3 * self.count + SHARPENING_BANDS)

    def forward(self, inputs: PriorInputs, coarse: DepthDistribution, context: Features) -> LayerOutput:
        pixel = inputs.pixel_disparity[:, None, None, None]
        disparities = _resampled(coarse, self.count, pixel / 3)
        features = self.embedding(cost_volume(inputs.matching_views[2], disparities), disparities, pixel)
        with mixed_precision(disparities.device):
            features = self.body(features + upsampled(self.context(context), disparities.shape[2:]))
            shift, alpha, gain, sharpening = self.head(features).split([self.count] * 3 + [SHARPENING_BANDS], 1)
        # With no correction each layer has the same compositing weight, and the farthest is opaque.
        equal = -torch.arange(self.count, device=alpha.device).log().clamp(min=-_OPAQUE_LOGIT)[:, None, None]
        disparities = disparities.addcmul(shift, pixel).clamp(0, 1)
        return LayerOutput(disparities, equal + 2 * alpha, sharpening.clamp(min=-1), gain, features)


def median_layer(disparities: Layers) -> Float[Tensor, "batch 1 height width"]:
    """The mean of the two middle layers."""
    half = disparities.shape[1] // 2
    return disparities[:, half - 1 : half + 1].mean(1, keepdim=True)


def _resampled(distribution: DepthDistribution, count: int, spacing: PerTarget) -> Layers:
    """New hypotheses on a grid twice as fine. They lie at the distribution's quantiles, at least `spacing` apart."""
    _, _, height, width = distribution.logits.shape
    probability = distribution.logits.detach().softmax(1)
    disparities = quantiles(distribution.disparities, probability, count, 2 * height, 2 * width)
    ranks = torch.arange(count, device=disparities.device) - (count - 1) / 2
    return disparities.add_(ranks[:, None, None] * spacing).clamp_(0, 1)
