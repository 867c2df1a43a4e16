"""A scene of 3D Gaussians, in the form that is optimised and stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_common.errors import UserError

MAX_SH_DEGREE = 3
SH_DC = 0.5 / math.sqrt(math.pi)
"""The constant harmonic. Colour is max(0, SH + 0.5)."""


@dataclass(frozen=True)
class Gaussians:
    """One row for each Gaussian. Gradients and Adam's moments have this form too."""

    means: Float[Tensor, "n 3"]
    log_scales: Float[Tensor, "n 3"]
    quats: Float[Tensor, "n 4"]
    """w, x, y, z, of any length."""
    logit_opacities: Float[Tensor, " n"]
    sh: Float[Tensor, "n coefficients 3"]

    def __len__(self) -> int:
        return len(self.means)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.means, self.log_scales, self.quats, self.logit_opacities, self.sh))

    def __getitem__(self, rows: Tensor | slice) -> Gaussians:
        return self.map(lambda tensor: tensor[rows])

    def map(self, function: Callable[[Tensor], Tensor]) -> Gaussians:
        return Gaussians(*map(function, self))

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1

    def with_sh_degree(self, degree: int) -> Gaussians:
        """Drops the higher bands, or adds them as zeros."""
        return replace(self, sh=F.pad(self.sh, (0, 0, 0, (degree + 1) ** 2 - self.sh.shape[1])))


def from_state(*parts: dict[str, Tensor]) -> list[Gaussians]:
    """From a checkpoint, all of one shape. The kernels would run past the end of a tensor of another."""
    found = [Gaussians(**part) for part in parts]
    count, degree = len(found[0]), min(found[0].sh_degree, MAX_SH_DEGREE)
    shapes = [(count, 3), (count, 3), (count, 4), (count,), (count, (degree + 1) ** 2, 3)]
    if any([tensor.shape for tensor in one] != shapes for one in found):
        raise UserError("This checkpoint is damaged: its Gaussians' tensors do not fit together.")
    return [one.map(Tensor.float) for one in found]


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
