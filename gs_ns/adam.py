"""Adam on Gaussians. Every Gaussian is stepped, seen or not, as in the paper."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import Gradients

BETAS = 0.9, 0.999
EPSILON = 1e-15
LARGEST_GRADIENT = 1e18
"""Anything larger, or NaN, counts as zero: its square would not be finite."""


@dataclass(frozen=True)
class Trainable:
    """Gaussians with Adam's two moments, row for row."""

    gaussians: Gaussians
    mean: Gaussians
    square: Gaussians

    @staticmethod
    def fresh(gaussians: Gaussians) -> Trainable:
        return Trainable(gaussians, gaussians.map(torch.zeros_like), gaussians.map(torch.zeros_like))

    def map(self, function: Callable[[Gaussians], Gaussians]) -> Trainable:
        return Trainable(function(self.gaussians), function(self.mean), function(self.square))

    def update(self, gradients: Gradients, rates: Sequence[np.ndarray], step: int) -> None:
        """One step in place. `rates` has, for each tensor, a learning rate for each number in a row."""
        if self.gaussians.means.is_cuda:
            update_tensor = update_in_torch
        else:
            from gs_ns.adam_cpu import update_tensor
        correction = math.sqrt(1 - BETAS[1] ** step)
        tensors = zip(self.gaussians, self.mean, self.square, gradients.parameters, rates, strict=True)
        for value, mean, square, gradient, rate in tensors:
            sizes = (rate * correction / (1 - BETAS[0] ** step)).astype(np.float32)
            update_tensor(value, mean, square, gradient, gradients.rows, sizes, EPSILON * correction)


def update_in_torch(
    value: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, rows: Tensor, sizes: np.ndarray, epsilon: float
) -> None:
    """`sizes` and `epsilon` have the bias corrections folded in."""
    gradient = gradient.where(gradient.abs() < LARGEST_GRADIENT, 0)
    if len(rows) < len(value):
        gradient = torch.zeros_like(value).index_copy_(0, rows, gradient)
    mean.lerp_(gradient, 1 - BETAS[0])
    square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
    value.addcdiv_(mean * value.new_tensor(sizes).view(value.shape[1:]), square.sqrt().add_(epsilon), value=-1)
