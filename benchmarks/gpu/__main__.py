"""Checks and times a GPU, and writes gpu-check.json.

Each check runs in a process of its own, since a CUDA fault spoils all that follows it.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu import building, speed
from ns_common.errors import reported
from ns_common.native.toolchain import require_compilers
from tests.support.gpu import comparisons, training

_SECONDS = 470
"""The time for all the checks, so that the command ends within 8 minutes."""
_SECONDS_FOR_A_LATER_LANE = 20
"""The time that is kept back for each lane of the later stages, so that one slow build cannot starve them."""

_CHECKS: dict[str, Callable[[torch.device], None]] = {
    "building.quark": building.quark,
    "building.gsplat": building.gsplat,
    "building.cpu_kernels": building.cpu_kernels,
    **{f"comparison.{name}": comparison.check for name, comparison in comparisons.COMPARISONS.items()},
    "training.quark": training.quark,
    "training.splats": training.splats,
    "training.fast_splats": training.fast_splats,
    "speed.compositor": speed.compositor,
    "speed.paper": speed.paper,
    "speed.paper_plus": speed.paper_plus,
    "speed.splat_step": speed.splat_step,
    "speed.splat_frame": speed.splat_frame,
}
_QUARK_COMPARISONS = "comparison.quark_kernels", "comparison.quark_frames", "comparison.quark_gradients"
_STAGES = [
    [
        ["building.quark", *_QUARK_COMPARISONS, "training.quark"],
        ["building.gsplat", "comparison.rasterizer"],
        ["comparison.loss_and_adam", "building.cpu_kernels"],
    ],
    [["training.splats"], ["training.fast_splats"]],
    [["speed.compositor", "speed.paper", "speed.paper_plus"]],
    [["speed.splat_step", "speed.splat_frame"]],
]
"""Stages run in turn. A stage's lanes run side by side, and a lane's checks in turn. What is timed runs alone."""
assert sorted(name for stage in _STAGES for lane in stage for name in lane) == sorted(_CHECKS)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"run only these, of: {', '.join(_CHECKS)}")
    parser.add_argument("--device", default="cuda", help="the device to check")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"), help="the file of results")
    parser.add_argument("--in-process", action="store_true", help="run the checks in this process, and write no file")
    arguments = parser.parse_args()
    if arguments.in_process:
        for name in arguments.checks:
            _CHECKS[name](torch.device(arguments.device))
        return
    machine = {"torch": torch.__version__, "os": platform.platform()}
    machine |= _gpu_and_compiler() if torch.device(arguments.device).type == "cuda" else {}
    os.environ.setdefault("MAX_JOBS", str(os.cpu_count()))
    stages = [[arguments.checks]] if arguments.checks else _STAGES
    raise SystemExit(not _run_all(stages, arguments.device, machine, arguments.output))


def _gpu_and_compiler() -> dict[str, Any]:
    """Describes them, or exits if either is missing."""
    if not torch.cuda.is_available():
        cause = "This torch was built without CUDA" if torch.version.cuda is None else "torch finds no GPU"
        raise SystemExit(f"Error: {cause}, so nothing was checked. Does `nvidia-smi` list one?")
    with reported():
        require_compilers(cuda=True)
    nvcc = subprocess.run(["nvcc", "--version"], capture_output=True, text=True).stdout.splitlines()[-2:]
    return {"gpu": torch.cuda.get_device_name(), "nvcc": nvcc}


def _run_all(stages: Sequence[Sequence[Sequence[str]]], device: str, machine: dict[str, Any], output: Path) -> bool:
    start, results = time.monotonic(), dict[str, dict[str, Any]]()

    def lane(names: Sequence[str], deadline: float) -> None:
        for name in names:
            results[name] = _run(name, device, deadline - time.monotonic())

    for index, stage in enumerate(stages):
        deadline = start + _SECONDS - _SECONDS_FOR_A_LATER_LANE * sum(map(len, stages[index + 1 :]))
        with ThreadPoolExecutor(len(stage)) as pool:
            list(pool.map(lane, stage, [deadline] * len(stage)))
        output.write_text(json.dumps({"machine": machine, "device": device, "checks": results}, indent=1))
    failed = [name for name, result in results.items() if not result["passed"]]
    missed = sum("MISSED" in line for result in results.values() for line in result["output"])
    print(
        f"\n{len(results) - len(failed)} of {len(results)} checks passed; {missed} of the H100's targets were missed."
    )
    print(f"Failed: {', '.join(failed) or 'none'}. All of it is in {output}.")
    return not failed


def _run(name: str, device: str, seconds: float) -> dict[str, Any]:
    start, command = (
        time.monotonic(),
        [sys.executable, "-m", "benchmarks.gpu", name, "--device", device, "--in-process"],
    )
    print(f"{name} ...", flush=True)
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    with subprocess.Popen(command, text=True, errors="replace", **options) as process:
        try:
            text = process.communicate(timeout=max(0.1, seconds))[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            text = f"{process.communicate()[0]}\nIt ran out of time. What was built is kept, so try again."
    lines, took = text.splitlines()[-60:], round(time.monotonic() - start, 1)
    print("\n    ".join([f"{name} {'FAILED' if process.returncode else 'passed'} in {took} s", *lines]), flush=True)
    return {"passed": not process.returncode, "seconds": took, "output": lines}


if __name__ == "__main__":
    main()
