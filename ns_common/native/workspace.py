"""Buffers that are reused from step to step, since fresh pages cost more than most kernels do."""

import math

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64
"""The bytes that arrays are aligned to, so that no vector load spans two cache lines."""
_HEADROOM = 1.25
"""The factor by which a new buffer exceeds its request, so that a growing scene seldom needs another."""


class Workspace:
    """A set of named buffers. A result that lies in one is valid until the same operation next uses the workspace."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}

    def array(self, name: str, *shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Returns an uninitialised array in the buffer called `name`. It starts on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            raw = np.empty(int(size * _HEADROOM) + _CACHE_LINE, np.uint8)
            self._buffers[name] = raw[-raw.ctypes.data % _CACHE_LINE :]
        return self._buffers[name][:size].view(dtype).reshape(shape)
