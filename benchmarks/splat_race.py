"""Held-out PSNR against wall time for both presets and OpenSplat, and how soon each reaches OpenSplat's best."""

import time
from pathlib import Path

import tyro
from matplotlib.figure import Figure

from benchmarks.figures import report, score_splats
from benchmarks.opensplat import STEPS, read_progress
from gs_ns.budget import steps_for
from gs_ns.recipe import FAST_RECIPE, Recipe
from gs_ns.training import SplatTraining
from ns_common.training import Plan
from tests.support.commands import read_split

_SCORED_EVERY = 50


def main(data: Path, opensplat_run: Path, plot: Path = Path("race.png"), paper_steps: int = STEPS) -> None:
    """Our clock starts before seeding, and stops while the held-out photos are scored.

    Args:
        data: A capture.
        opensplat_run: The folder in which `benchmarks.opensplat` trained on it.
        plot: The picture to write.
        paper_steps: The length of the quark-gs run.
    """
    fast_steps = steps_for(read_split(data)[0], FAST_RECIPE)
    runs = {"quark-gs-fast": (FAST_RECIPE, fast_steps), "quark-gs": (Recipe(), paper_steps)}
    theirs = [(row["seconds"], row["psnr"]) for row in read_progress(opensplat_run)]
    their_seconds, goal = max(theirs, key=lambda point: point[1])
    curves = {name: _curve(data, *run) for name, run in runs.items()}
    print(f"OpenSplat: {theirs[-1][1]:.2f} dB after {theirs[-1][0]:.0f} s; {goal:.2f} after {their_seconds:.0f}")
    for name, curve in curves.items():
        print(f"{name}: {curve[-1][1]:.2f} dB after {curve[-1][0]:.0f} s")
        reached = next((seconds for seconds, psnr in curve if psnr >= goal), float("inf"))
        report("  reaches OpenSplat's best after", reached, "s")
        report("  sooner by", their_seconds / reached, "×", at_least=30 if name == "quark-gs-fast" else None)

    settled = [*theirs[::2], theirs[-1]]  # Every other save comes just after a densification.
    axes = (figure := Figure((7, 3.6), dpi=110, layout="tight")).subplots()
    for name, curve in (curves | {"OpenSplat 1.2.0": settled}).items():
        axes.semilogx(*zip(*curve, strict=True), label=name)
    axes.axhline(goal, color="grey", linestyle=":", linewidth=1)
    axes.set(xlabel="seconds of training", ylabel="held-out PSNR, dB", ylim=(goal - 10, None))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(loc="upper right", frameon=False)
    figure.savefig(plot)


def _curve(data: Path, recipe: Recipe, steps: int) -> list[tuple[float, float]]:
    (capture, held_out), curve = read_split(data), [(0.0, 0.0)]
    start = time.perf_counter()
    training = SplatTraining(capture, recipe, Plan(steps))
    for step in range(1, steps + 1):
        training.step()
        if (step + 1) % _SCORED_EVERY == 0 or step == steps:  # Never just after a densification.
            seconds = curve[-1][0] + time.perf_counter() - start
            curve.append((seconds, score_splats(training.splats, held_out)))
            start = time.perf_counter()
    return curve[1:]


if __name__ == "__main__":
    tyro.cli(main)
