"""quark-gs's 30,000 steps on a machine with no nerfstudio.

python -m benchmarks.gpu.full_run save CAPTURE FOLDER    where the whole package is installed
python -m benchmarks.gpu.full_run train FOLDER           on the GPU
"""

import sys
import time
from pathlib import Path

from benchmarks.figures import report, score_splats
from gs_ns.recipe import STEPS, Recipe
from gs_ns.training import SplatTraining
from ns_common.capture import Capture
from ns_common.training import Plan

_FILES = "train.safetensors", "held-out.safetensors"
"""The two parts of the capture, as they are saved."""


def save(data: Path, folder: Path) -> None:
    from tests.support.commands import read_split

    folder.mkdir(parents=True, exist_ok=True)
    for name, capture in zip(_FILES, read_split(data), strict=True):
        capture.save(folder / name)


def train(folder: Path, steps: int = STEPS, device: str = "cuda") -> None:
    (capture, held_out), start = (Capture.load(folder / name) for name in _FILES), time.perf_counter()
    training = SplatTraining(capture, Recipe(), Plan(steps), device)
    for _ in range(steps):
        training.step()
    splats = training.splats
    report(f"{steps} steps, to {len(splats):,} Gaussians", (time.perf_counter() - start) / 60, "minutes")
    report("PSNR; the target is for garden", score_splats(splats, held_out), "dB", at_least=27.4)


if __name__ == "__main__":
    {"save": save, "train": train}[sys.argv[1]](*map(Path, sys.argv[2:]))  # type: ignore[operator]
