"""Data-parallel training over torch.distributed. Every function also works in a single process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from ns_common.errors import UserError

Value = TypeVar("Value")

_TIMEOUT = timedelta(hours=24)
"""Processes wait this long for one another, since rank 0 may be paused in its viewer.

A process that has died closes its sockets, which the others see at once.
"""


def launched_by_torchrun() -> bool:
    return "MASTER_ADDR" in os.environ and "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def join(device_type: str, local_rank: int) -> int:
    """Joins the run's process group, whether nerfstudio or torchrun started it, and returns the local rank."""
    if launched_by_torchrun():
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device_type == "cuda" else "gloo", timeout=_TIMEOUT)
    if device_type == "cuda" and dist.is_initialized():
        torch.cuda.set_device(local_rank)
    return local_rank


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def batch_numbers(step: int, batch: int) -> range:
    """Numbers a step's views or crops through the whole run. Steps and numbers count from 1, at any world size."""
    return range((step - 1) * batch + 1, step * batch + 1)


def shard(numbers: range) -> range:
    """Gives the part of a batch that this process works on."""
    return numbers[rank() :: world_size()]


def all_reduce_sum(*tensors: Tensor) -> None:
    """Replaces each tensor by its sum over the processes, which is the same to the bit in all of them."""
    _all_reduce(tensors, dist.ReduceOp.SUM)


def all_reduce_max(*tensors: Tensor) -> None:
    _all_reduce(tensors, dist.ReduceOp.MAX)


def maximum(number: int) -> int:
    """Gives the largest of the processes' numbers. It is reduced on the host, so it does not wait for a GPU."""
    if world_size() == 1:
        return number
    _all_reduce([found := torch.tensor([number])], dist.ReduceOp.MAX, _host_group())
    return int(found)


def minimum(number: int) -> int:
    return -maximum(-number)


def broadcast(make: Callable[[], Value]) -> Value:
    """Rank 0 calls `make`, and every process returns a copy of its result."""
    box: list[Any] = [make() if rank() == 0 else None]
    if world_size() > 1:
        with _reporting_lost_peers():
            dist.broadcast_object_list(box, 0, _host_group())
    return box[0]


def _all_reduce(tensors: Any, operation: Any, group: Any = None) -> None:
    if world_size() > 1:
        with _reporting_lost_peers():
            for work in [dist.all_reduce(tensor, operation, group, async_op=True) for tensor in tensors]:
                work.wait()


@cache
def _host_group() -> Any:
    """Gives a process group for CPU tensors, which NCCL cannot carry. None stands for the default group."""
    return None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")


@contextmanager
def _reporting_lost_peers() -> Iterator[None]:
    """Turns the failure of a collective operation into a UserError."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Another process of this run has gone. Its last checkpoint is unharmed. ({cause})") from error
