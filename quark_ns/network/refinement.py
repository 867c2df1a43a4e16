"""From the sweep's depths to the LDM's. Each of two rounds doubles the grid, and matches again where the
surface is likely to be. The second round's depths become the layers, so no layer is spent on empty space."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from quark_ns.cuda.kernels import MATCH_FEATURES, quantiles
from quark_ns.network.blocks import FromPlanes, PlainBlock, ToPlanes, Volume, Wider, compressed, enlarged
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import Prior
from quark_ns.network.prior import Belief, Matches, fed_step, match, windowed
from quark_ns.rendering.ldm import Layers
from quark_ns.rendering.renderer import FOCUS_BANDS
from quark_ns.sources.source_views import SourceViews

_FLATTENING = 0.7
"""The first round draws from the sweep's probability to this power, so that it misses no lesser peak."""
_OPAQUE = 12.0


@dataclass(frozen=True)
class Surface:
    positions: Layers
    alpha_logits: Layers
    focus: Float[Tensor, "octaves height width"]
    distrust: Layers
    """How much a view's disagreement on each layer counts against it, in logs."""
    features: Volume


class Intake(nn.Module):
    """A round's matches, and the shape of its hypotheses, as one image of features."""

    def __init__(self, hypotheses: int, channels: int) -> None:
        super().__init__()
        self.costs = FromPlanes(hypotheses * MATCH_FEATURES, channels)
        self.shape = FromPlanes(MATCH_FEATURES + hypotheses + 3, channels)

    def forward(self, matches: Matches, positions: Layers, step: Tensor) -> Volume:
        middle = positions[len(positions) // 2 - 1 : len(positions) // 2 + 1].mean(0, keepdim=True)
        slopes = torch.gradient(middle, dim=(1, 2))
        offsets = compressed(torch.cat([positions - middle, middle - windowed(middle), *slopes]) / step)
        with mixed_precision(positions.device):
            return self.costs(2 * matches.relative.flatten(0, 1)[None]) + self.shape(
                torch.cat([matches.mean, offsets])[None]
            )


class Narrowing(nn.Module):
    def __init__(self, prior: Prior) -> None:
        super().__init__()
        self.count, channels, inner = prior.hypotheses, prior.channels[0], prior.channels[0] * 4 // 3
        widest = Wider(inner, inner, PlainBlock(inner))
        self.intake, self.head = Intake(self.count, channels), ToPlanes(channels, self.count + 1)
        self.body = nn.Sequential(
            PlainBlock(channels),
            Wider(channels, inner, PlainBlock(inner), widest, PlainBlock(inner)),
            PlainBlock(channels),
        )

    def forward(self, sources: SourceViews, swept: Belief) -> tuple[Belief, Volume]:
        step = fed_step(sources, 8 * swept.logits.shape[2])
        spacing = (step / 4).clamp(min=swept.resolution / self.count)
        positions = _redrawn(replace(swept, logits=swept.logits.detach() * _FLATTENING), self.count, spacing)
        matches = match(sources, positions)
        features = self.intake(matches, positions, step)
        with mixed_precision(positions.device):
            features = self.body(features)
            correction, sharpening = self.head(features)[0].split([self.count, 1])
        return Belief(positions, torch.addcmul(2 * correction, matches.logits, 1 + sharpening), step / 2), features


class Layering(nn.Module):
    def __init__(self, prior: Prior) -> None:
        super().__init__()
        self.count, channels, inner = prior.layers, prior.channels[1], prior.channels[0]
        self.intake, self.context = Intake(self.count, channels), nn.Linear(prior.channels[0], channels)
        self.body = nn.Sequential(PlainBlock(channels), Wider(channels, inner, PlainBlock(inner)), PlainBlock(channels))
        self.head = ToPlanes(channels, 3 * self.count + FOCUS_BANDS)

    def forward(self, sources: SourceViews, narrowed: Belief, context: Volume) -> Surface:
        step = fed_step(sources, 4 * narrowed.logits.shape[2])
        positions = _redrawn(narrowed, self.count, step / 3)
        features = self.intake(match(sources, positions), positions, step)
        with mixed_precision(positions.device):
            features = self.body(features + enlarged(self.context(context), positions.shape[1:]))
            shift, alpha, distrust, focus = self.head(features)[0].split([self.count] * 3 + [FOCUS_BANDS])
        # With no correction each layer shows equally, and the farthest is opaque.
        equal = -torch.arange(self.count, device=alpha.device).log().clamp(min=-_OPAQUE)[:, None, None]
        positions = positions.addcmul(shift, step).clamp(0, 1)
        return Surface(positions, equal + 2 * alpha, focus.clamp(min=-1), distrust, features)


def _redrawn(belief: Belief, count: int, spacing: Tensor) -> Layers:
    """Depths on a grid twice as fine, at the belief's quantiles, and at least `spacing` apart."""
    _, height, width = belief.logits.shape
    positions = quantiles(belief.positions, belief.logits.detach().softmax(0), count, 2 * height, 2 * width)
    apart = (torch.arange(count, device=positions.device) - (count - 1) / 2) * spacing
    return positions.add_(apart[:, None, None]).clamp_(0, 1)
