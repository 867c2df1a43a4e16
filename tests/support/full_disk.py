"""A disk that fills, for this process and for those that it starts. It needs no privileges."""

import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def full_disk(room: int) -> Iterator[None]:
    """Within the block, a write that would take any file past `room` bytes is cut short and then fails.

    The error is "File too large" where a real disk says "No space left on device". The limit holds for every file,
    pytest's captured output and Numba's cache among them, so run the code once beforehand and let it print little.
    """
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # SIGXFSZ would kill the writer. `subprocess` resets an ignored signal in the child, but a blocked one stays so.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGXFSZ})
    # Python does not notice when a .pyc is cut short, and then fails to import it for ever after.
    with patch.object(sys, "dont_write_bytecode", True), patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="1"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
