"""quark-ldm on captures that its weights never saw, through ns-eval: as shipped, the prior alone, and fine-tuned."""

import tempfile
from pathlib import Path
from statistics import mean

import tyro

from benchmarks.figures import report
from quark_ns.training.recipe import STEPS
from tests.support.commands import evaluate, train

FLOORS = {
    "llff_fern": 21.55,
    "llff_horns": 25.11,
    "strecha_fountain": 21.78,
    "strecha_herzjesu": 20.32,
    "mip360_garden": 22.76,
    "tandt_train": 19.63,
    "db_drjohnson": 20.77,
}
"""The PSNR of a plain 64-plane sweep over the 8 nearest photos, by the name of the capture's folder."""


def main(data: list[Path], fine_tune: bool = True, steps: int = STEPS) -> None:
    """
    Args:
        data: Captures.
        fine_tune: Also fine-tune on each, which takes most of the time.
        steps: The length of each fine-tuning run.
    """
    variants = {"shipped": (0, "shipped"), "prior": (0, "none")} | ({"tuned": (steps, "shipped")} if fine_tune else {})
    psnr: dict[str, list[float]] = {name: [] for name in variants}
    for capture in data:
        for name, (length, weights) in variants.items():
            with tempfile.TemporaryDirectory() as scratch:
                config, run = train("quark-ldm", capture, Path(scratch), length, "--pipeline.model.weights", weights)
                scores = evaluate(config)
            psnr[name].append(scores["psnr"])
            report(
                f"{capture.name}, {name}", scores["psnr"], "dB", FLOORS.get(capture.name) if name == "shipped" else None
            )
            for measure in "ssim", "lpips":
                report(f"{capture.name}, {name}, {measure}", scores[measure], "")
            if length:
                report(f"{capture.name}, ns-train", run.seconds / 60, "min", at_most=10)

    shipped = mean(psnr["shipped"])
    if all(capture.name in FLOORS for capture in data):
        report("over the sweep", shipped - mean(FLOORS[capture.name] for capture in data), "dB", at_least=3)
    report("over the prior alone", shipped - mean(psnr["prior"]), "dB", at_least=2)
    if fine_tune:
        report("gain from fine-tuning", mean(psnr["tuned"]) - shipped, "dB", at_least=1)


if __name__ == "__main__":
    tyro.cli(main)
