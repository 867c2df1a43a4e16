"""Numbers that each photo has for itself, and that Adam steps only when that photo is drawn."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from gs_ns.training.adam import EPSILON, finite

_BETAS = 0.5, 0.95
"""A photo comes round seldom, and the scene has changed since."""


@dataclass(frozen=True)
class PerPhoto:
    values: Float[Tensor, "photos numbers"]
    mean: Float[Tensor, "photos numbers"]
    square: Float[Tensor, "photos numbers"]
    visits: Float[Tensor, " photos"]

    @staticmethod
    def zeros(photos: int, numbers: int, device: torch.device) -> PerPhoto:
        return PerPhoto(*(torch.zeros(photos, *shape, device=device) for shape in [(numbers,)] * 3 + [()]))

    def update(self, view: int, gradient: Tensor, rates: Tensor) -> None:
        gradient, visits = finite(gradient), self.visits[view].add_(1)
        mean = self.mean[view].lerp_(gradient, 1 - _BETAS[0]) / (1 - _BETAS[0] ** visits)
        square = self.square[view].lerp_(gradient.square(), 1 - _BETAS[1]) / (1 - _BETAS[1] ** visits)
        self.values[view].sub_(rates * mean / (square.sqrt() + EPSILON))
