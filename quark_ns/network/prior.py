"""The matching prior, which is ours: how well the photos agree at some depths, and what that says by itself."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from quark_ns.cuda import kernels
from quark_ns.rendering.cuda_graphs import fed
from quark_ns.rendering.ldm import Layers, cell_centres
from quark_ns.sources.source_views import SourceViews

_LEAST_COST = 0.005
_TYPICAL_LOG_COST = -3.0
_SHARPNESS = 10.0
_LEAST_MASS = 1e-4
_DIAGONAL = np.array([0.8, 0.6, 0.0])


@dataclass(frozen=True)
class Belief:
    """A distribution over depths, at each cell of a grid."""

    positions: Layers
    """Farthest first."""
    logits: Layers
    resolution: float | Tensor
    """Positions closer than this need not be told apart."""


@dataclass(frozen=True)
class Matches:
    """Log costs, so that they say the same of faint textures and of strong ones."""

    relative: Float[Tensor, "hypotheses features height width"]
    mean: Float[Tensor, "features height width"]
    logits: Layers
    """The prior's own: low costs in a window round each cell."""


def fed_step(sources: SourceViews, columns: int) -> Tensor:
    return fed(sources, lambda own: own.step(columns))


def _four_weightings(sources: SourceViews) -> np.ndarray:
    """By closeness, nearly alike, and from each side, since one side sees what is hidden from the other."""
    sides = 1 / (1 + np.exp(-6 * sources.baselines @ _DIAGONAL / sources.distances))
    even = np.cbrt(sources.closeness)
    return np.stack([sources.closeness, even, even * (sides + 0.01), even * (1.01 - sides)])


def match(sources: SourceViews, positions: Layers) -> Matches:
    logs = kernels.match(sources, positions, _four_weightings).add_(_LEAST_COST).log_()
    mean = logs.mean(0)
    relative = logs.sub_(mean)
    return Matches(relative, mean - _TYPICAL_LOG_COST, -_SHARPNESS / 4 * windowed(relative[:, :4].sum(1)))


def windowed(layers: Layers) -> Layers:
    """The mean over 3×3 cells."""
    padded = F.pad(layers[None], (1, 1, 1, 1), mode="replicate")[0]
    rows = (padded[:, :-2] + padded[:, 2:]).add_(padded[:, 1:-1])
    return (rows[..., :-2] + rows[..., 2:]).add_(rows[..., 1:-1]).div_(9)


def compared_with_first(sources: SourceViews, positions: Layers) -> Layers:
    """The log cost between the first view and the others. In training the first is the target itself."""
    others = sources.distances[1:] ** -2
    weights = np.tile(np.append(1e4, others / others.sum()), (kernels.WEIGHTINGS, 1))
    cost = kernels.match(sources, positions, lambda _: weights)[:, :2].mean(1)
    return cost.lerp_(windowed(cost), 0.5).add_(_LEAST_COST).log_()


def to_layers(probability: Layers, layers: int) -> tuple[Layers, Layers]:
    """Depth and alpha logits with which each layer gets its band's mass, at the mean depth within the band."""
    bands = probability.unflatten(0, (layers, -1))
    mass = bands.sum(1)
    nearer = (bands * cell_centres(bands.shape[1], bands)[:, None, None]).sum(1)
    depth = 0.5 * ((nearer + _LEAST_MASS) / (mass - nearer + _LEAST_MASS)).log()
    return depth, ((mass + 2 * _LEAST_MASS) / (mass.cumsum(0) - mass + _LEAST_MASS)).log()
