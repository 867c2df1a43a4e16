"""The processes that train one run together, over torch.distributed. Alone, a process is a team of one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from ns_common.errors import UserError

Value = TypeVar("Value")


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def batch_numbers(step: int, batch: int) -> range:
    """The views or crops of a step. Both are counted from 1, whatever the team's size."""
    return range((step - 1) * batch + 1, step * batch + 1)


def my_share(numbers: range) -> range:
    return numbers[rank() :: size()]


def add_up(*tensors: Tensor) -> None:
    """Each becomes its sum over the team, the same to the bit in every process."""
    _reduce(tensors, dist.ReduceOp.SUM)


def take_largest(*tensors: Tensor) -> None:
    _reduce(tensors, dist.ReduceOp.MAX)


def largest(number: int) -> int:
    """On the host, so that it does not wait for a GPU."""
    if size() == 1:
        return number
    _reduce([found := torch.tensor([number])], dist.ReduceOp.MAX, _host_group())
    return int(found)


def from_leader(make: Callable[[], Value]) -> Value:
    """The first process makes it, and the others get a copy."""
    box: list[Any] = [make() if rank() == 0 else None]
    if size() > 1:
        with _together():
            dist.broadcast_object_list(box, 0, _host_group())
    return box[0]


def _reduce(tensors: Any, operation: Any, group: Any = None) -> None:
    if size() > 1:
        with _together():
            for work in [dist.all_reduce(tensor, operation, group, async_op=True) for tensor in tensors]:
                work.wait()


@cache
def _host_group() -> Any:
    return None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Another process of this run has gone. Its last checkpoint is unharmed. ({cause})") from error
