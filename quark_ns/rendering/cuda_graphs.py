"""Drawing frames by replaying a CUDA graph, which saves launching each of their many small kernels from Python."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from quark_ns.network.batch import map_leaves

Result = TypeVar("Result")

_CALLS_BEFORE_CAPTURE = 3
"""A graph is captured once this many calls in a row have had the same shapes, since a capture costs several frames."""


class Graph(Generic[Result]):
    """A function of tensors, or of dataclasses of them, captured for inputs of one shape.

    A graph repeats its kernels on the same memory. So a call copies its inputs into those of the capture, and
    overwrites the result of the call before.
    """

    def __init__(self, function: Callable[..., Result], *inputs: Any) -> None:
        self._inputs, self._graph = map_leaves(_cloned, inputs), torch.cuda.CUDAGraph()
        function(*self._inputs)  # This pass lets the libraries choose their kernels, which a capture cannot.
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._result = function(*self._inputs)

    def __call__(self, *inputs: Any) -> Result:
        map_leaves(lambda captured, new: captured.copy_(new) if isinstance(new, Tensor) else None, self._inputs, inputs)
        return self.replay()

    def replay(self) -> Result:
        """Runs it again on the last inputs."""
        self._graph.replay()
        return self._result


class Graphed(Generic[Result]):
    """Calls a function directly while the shapes of its inputs change, and through a `Graph` once they stay."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._streak: tuple[Hashable, int] = None, 0
        self._captured: tuple[Hashable, Graph[Result]] | None = None

    def __call__(self, *inputs: Any) -> Result:
        signature = map_leaves(_signature, inputs)
        self._streak = signature, (self._streak[1] + 1 if self._streak[0] == signature else 1)
        if self._captured is None or self._captured[0] != signature:
            if self._streak[1] < _CALLS_BEFORE_CAPTURE:
                return self._function(*inputs)
            self._captured = None  # This frees its memory for the next.
            self._captured = signature, Graph(self._function, *inputs)
        return map_leaves(_cloned, self._captured[1](*inputs))


def _cloned(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, Tensor) else leaf


def _signature(leaf: Any) -> Hashable:
    """What a graph fixes of an input. A list only keeps photos alive, so it does not count."""
    return leaf.shape if isinstance(leaf, Tensor) else None if isinstance(leaf, list) else leaf
