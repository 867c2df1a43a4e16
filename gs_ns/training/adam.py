"""Adam on Gaussians.

The paper steps every Gaussian, whether or not the view drew it. A lazy step, like `torch.optim.SparseAdam`'s, leaves
alone each number that has no gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import Rows, add_rows
from gs_ns.training.adam_constants import BETA1, BETA2, EPSILON, LARGEST_GRADIENT
from ns_common.native.device import fused, upload


@dataclass(frozen=True)
class Trainable:
    """Gaussians with Adam's two moments, row for row."""

    gaussians: Gaussians
    mean: Gaussians
    """The first moment, which is the running mean of the gradient."""
    square: Gaussians
    """The second moment, which is the running mean of the gradient's square."""

    @staticmethod
    def fresh(gaussians: Gaussians) -> Trainable:
        """The Gaussians with both moments at zero."""
        return Trainable(gaussians, gaussians.map(torch.zeros_like), gaussians.map(torch.zeros_like))

    def map(self, function: Callable[[Gaussians], Gaussians]) -> Trainable:
        return Trainable(function(self.gaussians), function(self.mean), function(self.square))

    def update(self, gradients: Gaussians, rows: Rows, rates: Sequence[np.ndarray], step: int, lazy: bool) -> None:
        """Takes one step in place. `rates` has, for each tensor, a learning rate for each number in a row."""
        if self.gaussians.means.is_cuda:
            update_tensor = update_in_torch
        else:
            from gs_ns.training.adam_cpu import update_tensor
        correction = math.sqrt(1 - BETA2**step)
        for *tensors, rate in zip(self.gaussians, self.mean, self.square, gradients, rates, strict=True):
            value, mean, square, gradient = (one.reshape(len(one), math.prod(one.shape[1:])) for one in tensors)
            step_sizes = (rate * correction / (1 - BETA1**step)).astype(np.float32)
            update_tensor(value, mean, square, gradient, rows, step_sizes, EPSILON * correction, lazy)


def finite(gradient: Tensor) -> Tensor:
    """The gradient with zero in place of whatever is not finite, or too large to square."""
    return gradient.where(gradient.abs() < LARGEST_GRADIENT, 0)


def update_in_torch(
    value: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    rows: Rows,
    step_sizes: np.ndarray,
    epsilon: float,
    lazy: bool,
) -> None:
    """Steps one matrix of parameters. `step_sizes` and `epsilon` include the bias corrections.

    This is what a GPU runs, and it is the twin of `adam_cpu.update_tensor`.
    """
    if rows is not None:
        gradient, given = torch.zeros_like(value), gradient
        add_rows(gradient, rows, given)
    _step(value, mean, square, gradient, upload([*step_sizes, epsilon, 0 if lazy else -1], value))


@fused
def _step(value: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, numbers: Tensor) -> None:
    """The step itself. Its settings come packed in `numbers`, so that a change in them compiles nothing anew."""
    step_sizes, epsilon, threshold = numbers[:-2], numbers[-2], numbers[-1]
    gradient = finite(gradient)
    moves = gradient.abs() > threshold
    mean.copy_(mean.lerp(gradient, 1 - BETA1).where(moves, mean))
    square.copy_(square.lerp(gradient.square(), 1 - BETA2).where(moves, square))
    value.sub_((step_sizes * mean / (square.sqrt() + epsilon)).where(moves, 0))
