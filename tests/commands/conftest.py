import os
import shutil
import subprocess
from importlib.metadata import entry_points

import pytest
from nerfstudio.configs.base_config import writer  # Imported directly, it fails on a cycle.
from playwright.sync_api import sync_playwright

from quark_cli import commands
from tests.support.commands import train

STEPS = {"quark-gs": 700, "quark-ldm": 20}


@pytest.fixture(scope="session")
def runs(capture_folder, tmp_path_factory):
    """The config.yml of a short run of each method."""
    output = tmp_path_factory.mktemp("runs")
    flags = {
        "quark-gs": ["--pipeline.model.sh-degree-interval", 200],
        "quark-ldm": ["--pipeline.model.procedural-share", 0],
    }
    return {method: train(method, capture_folder, output, steps, *flags[method])[0] for method, steps in STEPS.items()}


@pytest.fixture(params=list(STEPS))
def config(request, runs):
    return runs[request.param]


@pytest.fixture
def start():
    """Starts a command, and returns it with the first line of its output that holds `ready`."""
    processes = []

    def launch(name, *arguments, ready):
        process = commands.start(name, *arguments, stdout=subprocess.PIPE, start_new_session=True)
        processes.append(process)
        return process, next(line for line in process.stdout if ready in line)

    yield launch
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, 9)
        process.wait()


@pytest.fixture
def browser():
    quiet = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        arguments = ["--enable-unsafe-swiftshader", *quiet]
        yield (launched := playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments))
        launched.close()


@pytest.fixture
def in_process(monkeypatch):
    """Runs a command's real entry point here, which saves nerfstudio's imports."""

    def call(name, *arguments):
        for leftovers in writer.EVENT_WRITERS, writer.EVENT_STORAGE, writer.GLOBAL_BUFFER:
            leftovers.clear()
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        entry_points(group="console_scripts")[name].load()()

    return call


@pytest.fixture
def ns_train(in_process, capture_folder, tmp_path):
    """Trains into tmp_path, and returns the checkpoints' folder."""

    def train(method, steps, *flags, name="run", data=capture_folder):
        place = "--output-dir", tmp_path / "out", "--experiment-name", "x", "--timestamp", name
        in_process("ns-train", method, "--data", data, *place, "--vis", "none", "--max-num-iterations", steps, *flags)
        return tmp_path / "out/x" / method / name / "nerfstudio_models"

    return train
