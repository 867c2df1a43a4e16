"""Letting the commands that a test starts receive Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ctrl_c_not_ignored() -> Iterator[None]:
    """Undoes the ignoring of SIGINT, which a shell's background job has and would pass on to its children."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
