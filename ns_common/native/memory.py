"""How much more memory this process may take."""

import resource
from pathlib import Path

import torch

from ns_common.capture.photo_cache import PhotoCache

_CGROUP_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
"""The files that give a container's memory limit in bytes, under cgroups v2 and v1."""


def spare_bytes(device: torch.device) -> int:
    """Returns the bytes that this process may still allocate on `device`.

    On the CPU it ignores what other programs use, so that a run's result does not depend on them.
    """
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    import psutil

    used = psutil.Process().memory_info()
    stated = (path.read_text().strip() for path in map(Path, _CGROUP_LIMITS) if path.exists())
    spare = min([psutil.virtual_memory().total, *(int(text) for text in stated if text.isdigit())]) - used.rss
    for kind, taken in (resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, getattr(used, "data", used.rss)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            spare = min(spare, limit - taken)
    return max(0, spare - PhotoCache.bytes_to_come())
