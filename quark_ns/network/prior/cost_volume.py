"""Cost volumes, which say how much the photos differ at each depth hypothesis, and distributions over depth."""

from dataclasses import dataclass

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from quark_ns.cuda import kernels
from quark_ns.cuda.structs import PackedViews
from quark_ns.rendering.ldm import Layers, cell_centres

COST_FLOOR = 0.005
"""It is added to a cost, a colour difference from 0 to 1, before its logarithm. Smaller differences are noise."""
_TYPICAL_LOG_COST = -3.0
"""It is subtracted from the mean log cost, to centre that input of the network."""
_INVERSE_TEMPERATURE = 10.0
"""The prior's logits are minus this times the log cost."""
_MASS_FLOOR = 1e-4
"""A probability that is added to each layer's, so that an empty layer has finite logits."""


@dataclass(frozen=True)
class DepthDistribution:
    """A categorical distribution over depth hypotheses, at each cell of a grid."""

    disparities: Layers
    """The hypotheses, with the farthest first."""
    logits: Layers
    resolution: float | Float[Tensor, "batch 1 1 1"]
    """Normalised disparities that are closer than this need not be told apart."""


@dataclass(frozen=True)
class CostVolume:
    """The logarithms of the features that `Match` in matching.h lists. Logs treat faint and strong textures alike."""

    relative: Float[Tensor, "batch hypotheses features height width"]
    """Less their mean over the hypotheses."""
    mean: Float[Tensor, "batch features height width"]
    logits: Layers
    """The depth logits before any learning. They are high where the costs in a window round the cell are low."""


def cost_volume(views: PackedViews, disparities: Layers) -> CostVolume:
    logs = kernels.match(views, disparities).add_(COST_FLOOR).log_()
    mean = logs.mean(1)
    relative = logs.sub_(mean[:, None])
    logits = -_INVERSE_TEMPERATURE / 4 * box_filtered(relative[:, :, :4].sum(2))
    return CostVolume(relative, mean - _TYPICAL_LOG_COST, logits)


def box_filtered(layers: Layers) -> Layers:
    """The mean over 3×3 cells."""
    padded = F.pad(layers, (1, 1, 1, 1), mode="replicate")
    rows = (padded[:, :, :-2] + padded[:, :, 2:]).add_(padded[:, :, 1:-1])
    return (rows[..., :-2] + rows[..., 2:]).add_(rows[..., 1:-1]).div_(9)


def to_layers(probability: Layers, layers: int) -> tuple[Layers, Layers]:
    """Turns a distribution over evenly spaced planes into the depth and alpha logits of banded layers.

    Each layer's compositing weight is then the mass in its band, and its depth is the mean within that band.
    """
    bands = probability.unflatten(1, (layers, -1))
    mass = bands.sum(2)
    moment = (bands * cell_centres(bands.shape[2], bands)[:, None, None]).sum(2)
    depth = 0.5 * ((moment + _MASS_FLOOR) / (mass - moment + _MASS_FLOOR)).log()
    return depth, ((mass + 2 * _MASS_FLOOR) / (mass.cumsum(1) - mass + _MASS_FLOOR)).log()
