"""Parameters that each photo has for itself, and that Adam steps only when that photo is drawn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from gs_ns.training.adam import finite
from gs_ns.training.adam_constants import EPSILON

_BETA1 = 0.5
"""The share of the first moment that a step keeps. It is low, because the scene changes between a photo's visits."""
_BETA2 = 0.95
"""The share of the second moment that a step keeps, which is low for the same reason."""


@dataclass(frozen=True)
class PerPhoto:
    """Each photo's parameters, with Adam's two moments and its count of steps."""

    values: Float[Tensor, "photos numbers"]
    mean: Float[Tensor, "photos numbers"]
    square: Float[Tensor, "photos numbers"]
    visits: Float[Tensor, " photos"]

    @staticmethod
    def zeros(photos: int, numbers: int, device: torch.device) -> PerPhoto:
        return PerPhoto(*(torch.zeros(photos, *shape, device=device) for shape in [(numbers,)] * 3 + [()]))

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.values, self.mean, self.square, self.visits))

    def update(self, view: int, gradient: Tensor, rates: Tensor) -> None:
        """Takes one step of Adam on one photo's parameters."""
        gradient, visits = finite(gradient), self.visits[view].add_(1)
        mean = self.mean[view].lerp_(gradient, 1 - _BETA1) / (1 - _BETA1**visits)
        square = self.square[view].lerp_(gradient.square(), 1 - _BETA2) / (1 - _BETA2**visits)
        self.values[view].sub_(rates * mean / (square.sqrt() + EPSILON))
