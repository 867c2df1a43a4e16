"""Drawing a frame by replaying a CUDA graph.

A graph repeats its kernels with the same arguments. So all that differs between frames of one size reaches the
device through `fed`, and a replay first refills what was fed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from quark_ns.sources.source_views import SourceViews

Make = Callable[[SourceViews], ArrayLike | Tensor]
Result = TypeVar("Result")

_feeder: ContextVar[Callable[[Make, Callable[[], Tensor]], Tensor] | None] = ContextVar("feeder", default=None)


def fed(sources: SourceViews, make: Make) -> Tensor:
    """`make(sources)` on their device; in float32, unless it is a tensor. `make` may use nothing else that varies,
    and the result may not be changed in place."""

    def fresh() -> Tensor:
        return _tensor(make(sources)).to(sources.device, non_blocking=True)

    feeder = _feeder.get()
    return feeder(make, fresh) if feeder else fresh()


class Replay(Generic[Result]):
    """Each call of it overwrites the last one's result."""

    def __init__(self, function: Callable[[SourceViews], Result], sources: SourceViews) -> None:
        self._feeds: list[tuple[Make, Tensor]] = []

        def record(make: Make, fresh: Callable[[], Tensor]) -> Tensor:
            self._feeds.append((make, fresh().clone()))
            return self._feeds[-1][1]

        with _feeding(record):  # This pass also lets the libraries choose their kernels, which a capture cannot.
            function(sources)
        recorded, self._graph = iter(self._feeds), torch.cuda.CUDAGraph()
        with _feeding(lambda *_: next(recorded)[1]), torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._result = function(sources)

    def __call__(self, sources: SourceViews) -> Result:
        for make, tensor in self._feeds:
            tensor.copy_(_tensor(make(sources)), non_blocking=True)
        return self.again()

    def again(self) -> Result:
        self._graph.replay()
        return self._result


def _tensor(values: ArrayLike | Tensor) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float32))


@contextmanager
def _feeding(feeder: Any) -> Iterator[None]:
    token = _feeder.set(feeder)
    try:
        yield
    finally:
        _feeder.reset(token)
