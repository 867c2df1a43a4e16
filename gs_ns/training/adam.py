"""Adam on Gaussians. The paper steps every one, seen or not. A lazy step leaves alone each number with no gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import Rows, add_rows
from ns_common.native.device import fused, upload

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

    def update(self, gradients: Gaussians, rows: Rows, rates: Sequence[np.ndarray], step: int, lazy: bool) -> None:
        """One step in place. `rates` has, for each tensor, a learning rate for each number in a row."""
        if self.gaussians.means.is_cuda:
            update_tensor = update_in_torch
        else:
            from gs_ns.training.adam_cpu import update_tensor
        correction = math.sqrt(1 - BETAS[1] ** step)
        for *tensors, rate in zip(self.gaussians, self.mean, self.square, gradients, rates, strict=True):
            value, mean, square, gradient = (one.reshape(len(one), math.prod(one.shape[1:])) for one in tensors)
            sizes = (rate * correction / (1 - BETAS[0] ** step)).astype(np.float32)
            update_tensor(value, mean, square, gradient, rows, sizes, EPSILON * correction, lazy)


def finite(gradient: Tensor) -> Tensor:
    return gradient.where(gradient.abs() < LARGEST_GRADIENT, 0)


def update_in_torch(
    value: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    rows: Rows,
    sizes: np.ndarray,
    epsilon: float,
    lazy: bool,
) -> None:
    """On matrices. `sizes` and `epsilon` have the bias corrections."""
    if rows is not None:
        gradient, given = torch.zeros_like(value), gradient
        add_rows(gradient, rows, given)
    _step(value, mean, square, gradient, upload([*sizes, epsilon, 0 if lazy else -1], value))


@fused
def _step(value: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, numbers: Tensor) -> None:
    sizes, epsilon, least = numbers[:-2], numbers[-2], numbers[-1]
    gradient = finite(gradient)
    moves = gradient.abs() > least
    mean.copy_(mean.lerp(gradient, 1 - BETAS[0]).where(moves, mean))
    square.copy_(square.lerp(gradient.square(), 1 - BETAS[1]).where(moves, square))
    value.sub_((sizes * mean / (square.sqrt() + epsilon)).where(moves, 0))
