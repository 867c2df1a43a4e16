"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of the covariances of each matrix's rows and columns."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_BETA1 = 0.95
"""The share of the first moment that a step keeps."""

_BETA2 = 0.99
"""The share of the second moment, and of the covariances, that a step keeps."""
_REFRESH = 20
"""The steps between updates of an eigenbasis, each of which costs a QR decomposition."""


class Soap(torch.optim.Optimizer):
    """The SOAP optimiser. A convolution counts as a matrix with a row for each output. Vectors get plain Adam."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.01) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                rows = len(parameter) if parameter.ndim > 1 else 1
                direction = _direction(parameter.grad.reshape(rows, -1), self.state[parameter])
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                    direction.view(parameter.shape), alpha=group["lr"]
                )


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """Updates one matrix's moments in `state`, and returns the direction of its step."""
    rows, columns = gradient.shape
    if not state:
        state.update(count=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for side, size in (("left", rows), ("right", columns)) if rows > 1 else ():
            state[side], state[f"{side}_covariance"] = torch.eye(size).to(gradient), gradient.new_zeros(size, size)
    count = state["count"] = state["count"] + 1
    both = torch.stack([gradient, state["mean"].lerp_(gradient, 1 - _BETA1)])
    rotated, mean = state["left"].T @ both @ state["right"] if rows > 1 else both
    state["square"].lerp_(rotated.square(), 1 - _BETA2)
    direction = mean / (state["square"].sqrt() + 1e-12) * ((1 - _BETA2**count) ** 0.5 / (1 - _BETA1**count))
    direction.clamp_(-1, 1)
    if rows == 1:
        return direction
    direction = state["left"] @ direction @ state["right"].T
    for axis, (side, matrix) in enumerate([("left", gradient), ("right", gradient.T)]):
        covariance = state[f"{side}_covariance"].addmm_(matrix, matrix.T, beta=_BETA2, alpha=1 - _BETA2)
        if count % _REFRESH == 0:
            # One round of subspace iteration. The second moments follow the basis as it rotates.
            product = covariance / (covariance.trace() + 1e-30) @ state[side] + 1e-6 * state[side]
            basis = torch.linalg.qr(product[:, (state[side] * product).sum(0).argsort(descending=True, stable=True)]).Q
            mixing = (basis.T @ state[side]).square()
            state["square"] = state["square"] @ mixing.T if axis else mixing @ state["square"]
            state[side] = basis.contiguous()
    return direction
