"""Buffers that are reused from step to step, since fresh pages cost more than most kernels do."""

import math

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64
_HEADROOM = 1.25


class Workspace:
    """Whatever is computed in a workspace is valid until the same operation next uses it."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}

    def array(self, name: str, *shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
        """An uninitialised array that starts on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            raw = np.empty(int(size * _HEADROOM) + _CACHE_LINE, np.uint8)
            self._buffers[name] = raw[-raw.ctypes.data % _CACHE_LINE :]
        return self._buffers[name][:size].view(dtype).reshape(shape)
