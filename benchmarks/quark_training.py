"""A Quark method trained on one capture: the cost of a step, and its scores before and after."""

import tempfile
from pathlib import Path

import tyro

from benchmarks.harness import evaluate, report, train
from quark_ns.training.recipe import STEPS


def main(data: Path, method: str = "quark-ldm", steps: int = STEPS) -> None:
    """
    Args:
        data: A capture in nerfstudio's format.
        method: quark-ldm, quark-ldm-paper or quark-ldm-paper-plus.
        steps: The length of the run.
    """
    with tempfile.TemporaryDirectory() as scratch:
        runs = {length: train(method, data, Path(scratch), length) for length in (0, steps)}
        for length, (config, _) in runs.items():
            scores = evaluate(config)
            for name in "psnr", "ssim", "lpips", "fps":
                report(f"after {length} steps, {name}", scores[name], "")
    trained, idle = runs[steps][1], runs[0][1]
    report("training", (trained.seconds - idle.seconds) / steps, "s a step")
    report("peak memory", trained.peak_gb, "GB")


if __name__ == "__main__":
    tyro.cli(main)
