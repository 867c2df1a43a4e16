"""Running the ns-* commands as a user would."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from ns_common.capture import Capture
from ns_common.layouts import load_capture
from quark_cli import commands


@dataclass(frozen=True)
class Finished:
    lines: list[tuple[float, str]]
    """Each line of output, with the seconds from launch at which it came."""
    seconds: float
    peak_gb: float


def run(program: str | Path, *arguments: object) -> Finished:
    start = time.perf_counter()
    process = commands.start(program, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    lines = [(time.perf_counter() - start, line) for line in process.stdout or ()]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("".join(line for _, line in lines))
    return Finished(lines, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def train(method: str, data: Path, output_dir: Path, steps: int | None, *flags: object) -> tuple[Path, Finished]:
    """With no `steps`, quark-gs-fast chooses them. Returns the run's config.yml too."""
    (output_dir / data.name / method).mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=output_dir / data.name / method))
    names = "--output-dir", output_dir, "--experiment-name", data.name, "--timestamp", folder.name
    plain_log = "--logging.local-writer.max-log-size", 0
    finished = run("ns-train", method, "--data", data, *names, *plain_log, "--max-num-iterations", steps, *flags)
    return folder / "config.yml", finished


def evaluate(config: Path) -> dict[str, float]:
    run("ns-eval", "--load-config", config, "--output-path", config.with_name("eval.json"))
    return json.loads(config.with_name("eval.json").read_text())["results"]


def read_split(data: Path) -> tuple[Capture, Capture]:
    """The training photos and the held-out ones, as the commands load them."""
    capture = load_capture(data, check=False)
    return capture.split("train"), capture.split("test")
