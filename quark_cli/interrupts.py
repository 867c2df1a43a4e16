"""Ending a command cleanly on Ctrl-C, SIGTERM or SIGHUP: with one line, and with the status 128 + the signal.

Python's own KeyboardInterrupt is not enough. Raised inside an import, it can abort the process or turn into another
error. A callback from native code swallows it, a long native call puts it off, and pycolmap replaces the handler of
SIGTERM when it is imported. So the signals are blocked, and one thread waits for them. That thread has the main thread
unwind where this is safe, and ends the process itself if the main thread does not.
"""

import atexit
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

_MESSAGES = {signal.SIGINT: "Interrupted.", signal.SIGTERM: "Terminated.", signal.SIGHUP: "Hung up."}
"""These signals end a command, each with its line."""
_UNWIND = signal.SIGUSR1
"""The signal by which the waiting thread breaks into the main thread, even during a system call."""
_GRACE = 3.0
"""The seconds that the main thread has to unwind, which is ample to remove a scratch folder."""
_RETRY = 0.1
"""The seconds after which a KeyboardInterrupt that was swallowed is raised again."""
_RESET_LINE = "\r\x1b[K\x1b[?25h"
"""The terminal's codes to erase a progress bar, and to show the cursor that it hid."""

_serving = threading.Event()


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """Ends the process if a signal comes during the block. Enter it in the main thread, before any other starts.

    A signal that the process was told to ignore, as by nohup, stays ignored. Child processes inherit the blocking, so
    they print nothing on Ctrl-C, and whoever starts one must kill it while unwinding.
    """
    numbers = [number for number in _MESSAGES if signal.getsignal(number) != signal.SIG_IGN]
    if not numbers:
        yield
        return
    _serving.clear()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    watcher = _Watcher(numbers)
    handlers = {_UNWIND: signal.signal(_UNWIND, watcher.unwind)}
    watcher.start()
    handlers |= {number: signal.signal(number, watcher.forward) for number in numbers}
    try:
        yield
    finally:
        watcher.finish()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        # The work is over, and torch takes a second to unload. A Ctrl-C in that second would print a traceback.
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def expect_ctrl_c() -> None:
    """Makes Ctrl-C the ordinary way out from now on, with no message and status 0. A viewer calls it once it serves."""
    _serving.set()


@contextmanager
def unblocked(*numbers: signal.Signals) -> Iterator[None]:
    """Lets a child process that is started during the block receive these signals."""
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Watcher(threading.Thread):
    """The thread that waits for the signals."""

    def __init__(self, numbers: list[signal.Signals]) -> None:
        super().__init__(name="signals", daemon=True)
        self._numbers = numbers
        self._stderr = os.dup(2)  # A library may have redirected it by the time of the message.
        self._received: signal.Signals | None = None
        self._raised = self._overdue = self._finished = False
        self._ending = threading.Lock()

    def run(self) -> None:
        received = signal.Signals(signal.sigwait(self._numbers))
        if self._finished:
            return
        self._received = received
        null = os.open(os.devnull, os.O_WRONLY)
        for descriptor in 1, 2:  # Whatever fails from here on fails because of the signal.
            os.dup2(null, descriptor)
        deadline = time.monotonic() + _GRACE
        while not self._overdue:
            self._overdue = time.monotonic() > deadline
            signal.pthread_kill(threading.main_thread().ident or 0, _UNWIND)
            time.sleep(_RETRY)
        self._end(received)

    def forward(self, number: int, _: FrameType | None) -> None:
        """Handles a signal that arrives while it is unblocked."""
        signal.pthread_kill(self.ident or 0, number)

    def unwind(self, _: int, frame: FrameType | None) -> None:
        """Runs in the main thread, and raises KeyboardInterrupt there unless one is already on its way up."""
        if self._received is None or self._finished:
            return
        if self._overdue or _is_importing(frame):
            self.finish()
        if not self._raised or sys.exc_info()[1] is None:
            self._raised = True
            raise KeyboardInterrupt

    def finish(self) -> None:
        """Ends the process if a signal came, and otherwise ends this thread."""
        self._finished = True
        if self._received is None:
            with suppress(ProcessLookupError):
                self.forward(self._numbers[0], None)
            self.join()
        if self._received is not None:
            self._end(self._received)
        os.close(self._stderr)

    def _end(self, number: signal.Signals) -> NoReturn:
        """Exits without the interpreter's shutdown, which waits for threads and aborts if one is in native code."""
        with self._ending:  # The second thread to come here waits for the exit.
            quiet = number == signal.SIGINT and _serving.is_set()
            with suppress(OSError):
                text = (_RESET_LINE if os.isatty(self._stderr) else "") + ("" if quiet else f"{_MESSAGES[number]}\n")
                os.write(self._stderr, text.encode())
            atexit._run_exitfuncs()  # This removes every TemporaryDirectory that was not unwound.
            os._exit(0 if quiet else 128 + number)


def _is_importing(frame: FrameType | None) -> bool:
    return any(one.f_code.co_filename.startswith("<frozen importlib") for one, _ in traceback.walk_stack(frame))
