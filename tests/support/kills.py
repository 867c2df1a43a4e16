"""Killing a run again and again, and resuming it each time."""

import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ns_common.training import checkpoint
from quark_cli import commands
from tests.support.commands import train

_SAVE_EVERY = 20
"""Steps between checkpoints."""


class Outcome(NamedTuple):
    kills_during_a_save: int
    tensors_that_differ: int


def kill_and_resume(data: Path, count: int, steps: int) -> Outcome:
    """Kills a quark-gs-fast run so many times, every other time while it saves, and compares it with one left alone."""
    with tempfile.TemporaryDirectory() as folder:
        config, straight = train("quark-gs-fast", data, Path(folder), steps, "--vis", "none")
        run, rng, during = Path(folder, "killed/quark-gs-fast/run"), np.random.default_rng(0), 0
        place = "--output-dir", folder, "--experiment-name", "killed", "--timestamp", "run", "--vis", "none"
        flags = "--data", data, *place, "--max-num-iterations", steps, "--steps-per-save", _SAVE_EVERY
        for kill in range(count + 1):
            before = checkpoint.list_checkpoints(run / "nerfstudio_models")
            with commands.start(
                "ns-train", "quark-gs-fast", *flags, *["--load-dir", run] * bool(before), stdout=subprocess.DEVNULL
            ) as process:
                while process.poll() is None and checkpoint.list_checkpoints(run / "nerfstudio_models") == before:
                    time.sleep(0.01)
                if kill < count:
                    time.sleep(rng.uniform(0, 0.5) * straight.seconds * _SAVE_EVERY / steps)
                    while kill % 2 and process.poll() is None and not any(run.glob(".partial-*/contents/*.ckpt")):
                        time.sleep(0.001)
                    process.kill()
            during += any(run.glob(".partial-*/contents/*.ckpt"))
            if process.returncode != (-9 if kill < count else 0):
                raise SystemExit(f"Run {kill + 1} ended with {process.returncode}.")
        first, second = (checkpoint.load(checkpoint.find(one)).state["gaussians"] for one in (config, run))
        return Outcome(during, sum(not torch.equal(first[name], second[name]) for name in first))
