"""Ctrl-C and SIGTERM in the `quark` command, at the moments at which Python by itself handles them badly."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from ns_common.errors import UserError
from quark_cli import commands
from quark_cli.demo import children
from tests.support.signals import ctrl_c_not_ignored

ENDINGS = {signal.SIGINT: (130, "Interrupted.\n"), signal.SIGTERM: (143, "Terminated.\n")}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}

PROGRAM = """
import hashlib, pathlib, threading, time
from ns_common.files import written
from quark_cli import interrupts

def ready():
    print("ready", flush=True)

def wait():
    ready()
    time.sleep(60)

def swallow():
    try:
        wait()
    except KeyboardInterrupt:
        pass
    time.sleep(0.9)

def stay_in_native_code():
    ready()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

def leave_a_thread_running():
    threading.Thread(target=time.sleep, args=[60]).start()
    wait()

def import_pycolmap():
    import pycolmap
    wait()

def fail_to_import():
    import fragile

interrupts._GRACE = 1.0
with interrupts.ending_on_signals(), written(pathlib.Path("out/result")) as scratch:
    scratch.write_text("half")
    {}()
"""
FRAGILE = """
import os, time
try:
    print("ready", flush=True)
    time.sleep(60)
finally:
    os.abort()  # As torch does, if an exception crosses its initialisation.
"""


@pytest.fixture(autouse=True)
def ctrl_c():
    with ctrl_c_not_ignored():
        yield


def stop(process, number):
    """Sends Ctrl-C to the whole group, as a terminal does, or SIGTERM to one process. Returns its status and errors."""
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    try:
        errors = process.communicate(timeout=30)[1]
    finally:
        process.kill()
    return process.returncode, errors


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def is_loading_torch(process):
    return any("libtorch" in mapping.path for mapping in psutil.Process(process.pid).memory_maps())


@pytest.mark.parametrize(
    ("moment", "number"),
    [
        ("wait", signal.SIGINT),
        ("swallow", signal.SIGINT),
        ("stay_in_native_code", signal.SIGINT),
        ("leave_a_thread_running", signal.SIGINT),
        ("fail_to_import", signal.SIGINT),
        ("import_pycolmap", signal.SIGTERM),
    ],
)
def test_a_signal_ends_the_work_in_one_line_and_leaves_nothing(tmp_path, moment, number):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    process = commands.start(sys.executable, "-c", PROGRAM.format(moment), cwd=tmp_path, **PIPES)
    assert process.stdout.readline() == "ready\n"
    time.sleep(0.05)
    assert stop(process, number) == ENDINGS[number] and not any(tmp_path.glob("out/*"))


def test_ctrl_c_while_quark_imports_torch(capture_folder, tmp_path):
    process = commands.start("quark", "render", capture_folder, cwd=tmp_path, **PIPES)
    wait_until(lambda: is_loading_torch(process), process)
    assert stop(process, signal.SIGINT) == ENDINGS[signal.SIGINT] and not any(tmp_path.iterdir())


@pytest.mark.parametrize(("output", "number"), [("tour.mp4", signal.SIGINT), ("frames", signal.SIGTERM)])
def test_a_render_that_is_stopped_leaves_nothing(capture_folder, tmp_path, output, number):
    process = commands.start(
        "quark", "render", capture_folder, "--frames", 5000, "--output", tmp_path / output, **PIPES
    )
    wait_until(lambda: any(tmp_path.rglob("*.mp4")) or any(tmp_path.rglob("*.png")), process)
    encoders = psutil.Process(process.pid).children()
    assert stop(process, number) == ENDINGS[number] and not any(tmp_path.iterdir())
    assert not any(child.is_running() for child in encoders)


def test_ctrl_c_in_the_demo_ends_its_child_without_a_word(capture_folder, tmp_path):
    process = commands.start("quark", "demo", "--data", capture_folder, "--output-dir", tmp_path, **PIPES)
    wait_until(psutil.Process(process.pid).children, process)
    (child,) = psutil.Process(process.pid).children()
    wait_until(lambda: is_loading_torch(child), process)
    assert stop(process, signal.SIGINT) == ENDINGS[signal.SIGINT] and not child.is_running()


def test_the_demo_removes_what_a_failed_child_has_half_written(tmp_path):
    half = "import pathlib, sys; pathlib.Path(sys.argv[1]).write_text('half'); sys.exit(1)"
    with pytest.raises(UserError, match="failed"):
        children.run(sys.executable, "-c", half, tmp_path / "splat.ply", output=tmp_path / "splat.ply")
    assert not any(tmp_path.iterdir())
