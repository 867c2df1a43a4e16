"""Joining the other processes of a run, whether nerfstudio started them or torchrun did."""

import os
from datetime import timedelta

import torch
from torch import distributed as dist

_PATIENCE = timedelta(hours=24)
"""The first process may be paused in its viewer. One that has died closes its sockets, which the others see at once."""


def launched_by_torchrun() -> bool:
    return "MASTER_ADDR" in os.environ and "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def join(device_type: str, local_rank: int) -> int:
    """Returns the number of this process's device."""
    if launched_by_torchrun():
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device_type == "cuda" else "gloo", timeout=_PATIENCE)
    if device_type == "cuda" and dist.is_initialized():
        torch.cuda.set_device(local_rank)
    return local_rank
