"""quark-gs-fast beside quark-gs at 7,000 steps, through ns-train, and scored as ns-eval does."""

from functools import partial
from pathlib import Path

import numpy as np
import tyro

from benchmarks.figures import median_seconds, report
from gs_ns.splats import Splats
from gs_ns.training import trained_cameras
from ns_common.training import State
from ns_common.training.history import read_history
from quark_cli.runs import Run
from tests.support.commands import train

LENGTHS = {"quark-gs-fast": None, "quark-gs": 7000}


def main(data: list[Path], output_dir: Path = Path("outputs"), baseline: bool = True) -> None:
    """
    Args:
        data: Captures.
        output_dir: Where the runs are kept.
        baseline: Also run quark-gs, which takes most of the time.
    """
    rows = np.array(
        [[measure(method, capture, output_dir) for method in list(LENGTHS)[: 1 + baseline]] for capture in data]
    )
    if baseline:
        (psnr, minutes, count), (their_psnr, their_minutes, their_count) = rows.transpose(1, 2, 0)
        report("mean gain", (psnr - their_psnr).mean(), "dB", at_least=0)
        report("least gain", (psnr - their_psnr).min(), "dB", at_least=-0.3)
        report("time", minutes.sum() / their_minutes.sum(), "of quark-gs's", at_most=0.25)
        report("  at worst", (minutes / their_minutes).max(), "of quark-gs's", at_most=0.25)
        report("Gaussians", count.sum() / their_count.sum(), "of quark-gs's", at_most=0.5)
        report("  at worst", (count / their_count).max(), "of quark-gs's", at_most=0.5)


def measure(method: str, capture: Path, output_dir: Path) -> tuple[float, float, float]:
    config, finished = train(method, capture, output_dir, LENGTHS[method])
    run, count = Run.open(config), read_history(config.parent)[-1]["gaussian_count"]
    scores = run.pipeline(None).get_average_eval_image_metrics(with_lpips=False)
    print(
        f"{capture.name}, {method}: {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}, "
        f"{finished.seconds / 60:.2f} min, {finished.peak_gb:.1f} GB, {count:,} Gaussians, {scores['fps']:.0f} fps",
        flush=True,
    )
    if method == "quark-gs-fast" and capture.name == "mip360_garden":
        _drawing(run.state)
    return scores["psnr"], finished.seconds / 60, count


def _drawing(state: State) -> None:
    splats, cameras = Splats.of_run(state), trained_cameras(state)[::16]
    for size, target in ((648, 420), 20), ((1920, 1080), 5):
        draws = [partial(splats.render, camera.resized(*size)) for camera in cameras]
        seconds = np.mean([median_seconds(draw, 1) for draw in draws])
        report("  drawing at {}×{}".format(*size), 1 / float(seconds), "fps", at_least=target)


if __name__ == "__main__":
    tyro.cli(main)
