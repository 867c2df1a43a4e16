"""Running structure from motion in a child process.

COLMAP aborts its process when a thread of its own fails, as on a full disk, and it heeds Ctrl-C only between long
steps. In a child it can do neither to the command, which always gets to remove its scratch files and say why.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from rich.progress import Progress, TaskID

from ns_common.errors import UserError
from quark_sfm.inputs.images import InputImage
from quark_sfm.poses.model import SparseModel
from quark_sfm.poses.strategy import find_poses

_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"
"""The child's program. It takes this process's import path, so that both run the same code."""
_DISK_ERRORS = "disk is full", "disk I/O error", "No registered database factory succeeded", "No space left"
"""What SQLite, COLMAP and the C library say when the database cannot be written or cannot be created."""


def find_poses_in_child(images: list[InputImage], folder: Path, scratch: Path, threads: int) -> SparseModel:
    """Does what `find_poses` does, and shows its progress. A write that fails in the child is an OSError here."""
    command, pipe = [sys.executable, "-c", _CHILD, *sys.path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as child, ThreadPoolExecutor(1) as reader:
        assert child.stdin and child.stdout and child.stderr
        try:
            log = reader.submit(child.stderr.read)
            with suppress(BrokenPipeError), child.stdin:
                pickle.dump((images, folder, scratch, threads), child.stdin)
            result = _await_result(child.stdout)
            if result is None:
                result = _crash(child.wait(), log.result().decode(errors="replace"))
        finally:
            child.kill()
            child.wait()
    if isinstance(result, Exception):
        raise result
    return result


def _await_result(stream: IO[bytes]) -> SparseModel | Exception | None:
    """Shows the child's reports of progress until its result comes. Returns None if it ends without one."""
    tasks: dict[str, TaskID] = {}
    with Progress() as progress:
        for message in _messages(stream):
            if not isinstance(message, tuple):
                return message
            step, done, total = message
            if step not in tasks:
                tasks[step] = progress.add_task(step)
            progress.update(tasks[step], completed=done, total=total)
    return None


def _messages(stream: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)


def _crash(status: int, log: str) -> Exception:
    """Returns the error that tells the user why the child ended with no result."""
    if cause := next((cause for cause in _DISK_ERRORS if cause in log), None):
        return OSError(f"COLMAP cannot write its database ({cause}). The disk may be full")
    if status == -signal.SIGKILL:
        return UserError(
            "COLMAP was killed, perhaps for want of memory. Try fewer photos or a smaller --max-photo-side."
        )
    lines = [line.strip() for line in log.splitlines() if line.strip() and not line.startswith((" ", "*", "PC:"))]
    return UserError(f"COLMAP stopped with status {status}. {lines[-1] if lines else ''}".strip())


def _serve() -> None:
    """Is the child: reads the arguments of `find_poses`, and writes reports of progress and then the result."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as channel:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nothing that a library prints may reach the channel.

        def send(message: object) -> None:
            pickle.dump(message, channel)
            channel.flush()

        images, folder, scratch, threads = pickle.load(sys.stdin.buffer)
        try:
            send(find_poses(images, folder, scratch, threads, lambda *progress: send(progress)))
        except (UserError, OSError) as error:
            send(error)
