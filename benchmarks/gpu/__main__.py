"""Runs each check in a process of its own, since a CUDA fault spoils all that follows it, and writes gpu-check.json."""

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

from benchmarks.gpu import agreement, building, speed, training
from ns_common.errors import reported
from ns_common.native.toolchain import require_compilers

Check = Callable[[torch.device], None]

OUTPUT = Path("gpu-check.json")
SECONDS = 470
_KEPT_FOR_EACH_LATER_LANE = 20
STAGES: list[list[list[Check]]] = [
    [
        [building.quark, agreement.quark_kernels, agreement.quark_frames, agreement.quark_gradients, training.quark],
        [building.gsplat, agreement.rasterizer],
        [agreement.loss_and_adam, building.cpu_kernels],
    ],
    [[training.splats], [training.fast_splats]],
    [[speed.compositor, speed.paper, speed.paper_plus]],
    [[speed.splat_step, speed.splat_frame]],
]
"""A stage's lanes run side by side. What is timed runs alone."""
CHECKS = {
    f"{check.__module__.rpartition('.')[2]}.{check.__name__}": check
    for stage in STAGES
    for lane in stage
    for check in lane
}


def main() -> None:
    if not torch.cuda.is_available():
        cause = "This torch was built without CUDA" if torch.version.cuda is None else "torch finds no GPU"
        raise SystemExit(f"Error: {cause}, so nothing was checked. Does `nvidia-smi` list one?")
    with reported():
        require_compilers(cuda=True)
    nvcc = subprocess.run(["nvcc", "--version"], capture_output=True, text=True).stdout.splitlines()[-2:]
    machine = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "nvcc": nvcc, "os": platform.platform()}
    os.environ.setdefault("MAX_JOBS", str(os.cpu_count()))
    names = {check: name for name, check in CHECKS.items()}
    stages = [[[names[check] for check in lane] for lane in stage] for stage in STAGES]
    raise SystemExit(not run_all(stages, "cuda", machine, OUTPUT))


def run_all(stages: Sequence[Sequence[Sequence[str]]], device: str, machine: dict[str, Any], output: Path) -> bool:
    start, results = time.monotonic(), dict[str, dict[str, Any]]()

    def lane(names: Sequence[str], deadline: float) -> None:
        for name in names:
            results[name] = _run(name, device, deadline - time.monotonic())

    for index, stage in enumerate(stages):
        deadline = start + SECONDS - _KEPT_FOR_EACH_LATER_LANE * sum(map(len, stages[index + 1 :]))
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
    start, command = time.monotonic(), [sys.executable, "-m", "benchmarks.gpu", name, device]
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
    CHECKS[sys.argv[1]](torch.device(sys.argv[2])) if sys.argv[1:] else main()
