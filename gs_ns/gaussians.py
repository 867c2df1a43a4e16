"""A scene of 3D Gaussians, in the form that is optimised and stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

MAX_SH_DEGREE = 3
"""The highest degree of the spherical harmonics (SH) that give a Gaussian's colour, as in the paper."""
SH_DC = 0.5 / math.sqrt(math.pi)
"""The value of the constant harmonic. A Gaussian's colour is max(0, the sum of its harmonics + 0.5)."""


@dataclass(frozen=True)
class Gaussians:
    """The parameters of some Gaussians, with a row for each. Gradients and Adam's moments have this form too."""

    means: Float[Tensor, "n 3"]
    log_scales: Float[Tensor, "n 3"]
    quats: Float[Tensor, "n 4"]
    """Rotations, as quaternions (w, x, y, z) that need not have unit length."""
    logit_opacities: Float[Tensor, " n"]
    sh: Float[Tensor, "n coefficients 3"]
    """The coefficients of the spherical harmonics, for red, green and blue."""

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
        """The same Gaussians with the bands above `degree` dropped, and missing ones added as zeros."""
        return replace(self, sh=F.pad(self.sh, (0, 0, 0, (degree + 1) ** 2 - self.sh.shape[1])))


def shapes_agree(first: Gaussians, *others: Gaussians) -> bool:
    """Whether every tensor has the shape that the first's count and harmonic degree call for.

    Check whatever comes from a file: the kernels would run past the end of a tensor of another shape.
    """
    if first.means.ndim != 2 or first.sh.ndim != 3:
        return False
    count, coefficients = len(first), (max(0, first.sh_degree) + 1) ** 2
    shapes = [(count, 3), (count, 3), (count, 4), (count,), (count, coefficients, 3)]
    return all([tensor.shape for tensor in one] == shapes for one in (first, *others))


def logit(probability: float) -> float:
    """The inverse of the sigmoid."""
    return math.log(probability / (1 - probability))
