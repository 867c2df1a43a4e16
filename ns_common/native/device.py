"""Choosing the device, and keeping a GPU busy: copies that don't wait for it, and many operations in few kernels."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def upload(values: ArrayLike, like: Tensor) -> Tensor:
    """`like.new_tensor(values)` would wait until the GPU had finished all its work."""
    return torch.from_numpy(np.array(values)).to(like.dtype).to(like.device, non_blocking=True)


def fused(function: Function) -> Function:
    """A function of tensors that `torch.compile` fuses on a GPU, once for all sizes."""
    compiled = cache(lambda: torch.compile(function, dynamic=True))

    @wraps(function)
    def call(*tensors: Tensor) -> Any:
        return (compiled() if compiles(tensors[0]) else function)(*tensors)

    return cast(Function, call)


def compiles(tensor: Tensor) -> bool:
    """Triton needs compute capability 7.5."""
    return tensor.is_cuda and torch.cuda.get_device_capability(tensor.device) >= (7, 5)
