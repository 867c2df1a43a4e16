"""Choosing the device, and keeping a GPU busy: copies that don't wait for it, and many operations in few kernels."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

_TRITON_CAPABILITY = 7, 5
"""The lowest CUDA compute capability that Triton supports."""


def best_device() -> str:
    """Returns "cuda" if there is a GPU, and otherwise "cpu"."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def upload(values: ArrayLike, like: Tensor) -> Tensor:
    """Copies `values` to the device and type of `like`. Unlike `new_tensor`, it does not wait for the GPU's work."""
    return torch.from_numpy(np.array(values)).to(like.dtype).to(like.device, non_blocking=True)


def fused(function: Function) -> Function:
    """Decorates a function of tensors so that `torch.compile` fuses it on a GPU, once for all sizes."""
    compiled = cache(lambda: torch.compile(function, dynamic=True))

    @wraps(function)
    def call(*tensors: Tensor) -> Any:
        return (compiled() if compiles(tensors[0]) else function)(*tensors)

    return cast(Function, call)


def compiles(tensor: Tensor) -> bool:
    """Tells whether `torch.compile` can build kernels for the tensor's device."""
    return tensor.is_cuda and torch.cuda.get_device_capability(tensor.device) >= _TRITON_CAPABILITY
