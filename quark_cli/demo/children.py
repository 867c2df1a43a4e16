"""The demo's child processes. Each is shown as a user would type it, and none outlives the demo."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ns_common.errors import UserError
from quark_cli.commands import start
from quark_cli.interrupts import expect_ctrl_c, unblocked


def run(program: str, *arguments: object, output: Path) -> None:
    """Runs a command that writes the new file or folder `output`, and removes that if the command does not finish."""
    is_new = not output.exists()
    try:
        with _child(program, *arguments):
            pass
    except BaseException:
        if is_new and output.is_dir():
            shutil.rmtree(output, ignore_errors=True)
        elif is_new and output.is_file():
            output.unlink()
        raise


def serve(config: Path) -> None:
    """Shows a run in `ns-viewer` until Ctrl-C, and opens the page if there is a desktop."""
    with _child("ns-viewer", "--load-config", config, stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            if address := re.search(r"http://[\d.]+:\d+", line):
                expect_ctrl_c()
                print(f"The viewer is at {address[0]}. Ctrl-C ends it.", flush=True)
                if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):  # Or a text browser would open.
                    with unblocked(*signal.Signals):
                        webbrowser.open(address[0])


@contextmanager
def _child(program: str, *arguments: object, stdout: int | None = None) -> Iterator[subprocess.Popen[str]]:
    """Starts a command, and waits for it after the block. Ctrl-C reaches only the demo, which then kills it."""
    print(f"\n$ {shlex.join([program, *map(str, arguments)])}", flush=True)
    with unblocked(signal.SIGTERM, signal.SIGHUP):
        process = start(program, *arguments, stdout=stdout)
    try:
        yield process
        if process.wait():
            raise UserError(f"{program} failed.")
    finally:
        process.kill()
        process.wait()
