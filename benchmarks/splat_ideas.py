"""What each of quark-gs-fast's ideas gives: the preset whole, and then without that one."""

import time
from dataclasses import replace
from pathlib import Path

import tyro

from benchmarks.figures import score_splats
from gs_ns.recipe import FAST_RECIPE, FAST_STEPS, LearningRates, Recipe
from gs_ns.training import SplatTraining
from ns_common.training import Plan
from tests.support.commands import read_split

_WITHOUT = {
    "nothing": FAST_RECIPE,
    "the budget": replace(
        FAST_RECIPE, densification="paper", use_absgrad=False, densify_grad_thresh=Recipe.densify_grad_thresh
    ),
    "absgrad": replace(FAST_RECIPE, use_absgrad=False, densify_grad_thresh=Recipe.densify_grad_thresh / 2),
    "the ramp of resolution": replace(FAST_RECIPE, num_downscales=0),
    "lazy Adam": replace(FAST_RECIPE, lazy_adam=False),
    "Quark's seeds": replace(FAST_RECIPE, quark_seeds=0),
    "the higher learning rates": replace(FAST_RECIPE, learning_rates=LearningRates(means_decay_steps=FAST_STEPS)),
}


def main(data: Path, scale: float = 0.5) -> None:
    """Times are the process's own, seeding included. Set OMP_NUM_THREADS=1, since idle threads spin.

    Args:
        data: A capture.
        scale: Of its photos.
    """
    capture, held_out = (replace(small := one.scaled(scale), photos=list(small.photos)) for one in read_split(data))
    SplatTraining(capture.subset(range(3)), FAST_RECIPE, Plan(1)).step()  # It loads the kernels.
    for name, recipe in _WITHOUT.items():
        start = time.process_time()
        training = SplatTraining(capture, recipe, Plan(FAST_STEPS))
        for _ in range(FAST_STEPS):
            training.step()
        seconds, splats = time.process_time() - start, training.splats
        psnr = score_splats(splats, held_out)
        print(f"without {name}: {psnr:.2f} dB, {seconds:.0f} s, {len(splats):,} Gaussians", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
