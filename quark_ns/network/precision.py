"""The networks run in bfloat16 where the hardware has it. Geometry always stays in float32."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch


@cache
def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """A context in which convolutions and linear maps run in bfloat16, if this device supports it."""
    return torch.autocast(device.type, torch.bfloat16) if _has_bfloat16(device) else nullcontext()
