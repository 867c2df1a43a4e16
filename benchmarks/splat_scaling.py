"""How a step's time and memory grow with ten times the Gaussians, the pixels or the photos."""

import resource
from dataclasses import replace
from multiprocessing import get_context

import psutil

from benchmarks.figures import median_seconds, report
from gs_ns.recipe import FAST_RECIPE, Recipe
from gs_ns.training import SplatTraining
from ns_common.capture.photo import Photo
from ns_common.training import Plan
from tests.support.scenes import courtyard, scattered

_BASE = {"gaussians": 200_000, "pixels": 200_000, "photos": 30}
_RECIPES = {"quark-gs": Recipe(), "quark-gs-fast": replace(FAST_RECIPE, num_downscales=0, schedule_length=None)}
_VIEWS, _STEPS = 6, 12


def main() -> None:
    """Each size runs in a process of its own. Memory is its peak, less what it held before it made its inputs."""
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for method in _RECIPES:
            base = pool.apply(_measure, [method], _BASE)
            print(f"{method}, with {_BASE}: {1000 * base[0]:.1f} ms a step, {base[1]:.2f} GB")
            for name, size in _BASE.items():
                found = pool.apply(_measure, [method], _BASE | {name: 10 * size})
                for what, large, small in zip(("time", "memory"), found, base, strict=True):
                    report(f"  {what} with ten times the {name}", large / small, "×", at_most=11)


def _measure(method: str, gaussians: int, pixels: int, photos: int) -> tuple[float, float]:
    def training(gaussians: int, pixels: int, photos: int) -> SplatTraining:
        height = round((pixels * 3 / 4) ** 0.5)
        few = courtyard(_VIEWS, pixels // height, height, 1 / 6).subset(view % _VIEWS for view in range(photos))
        capture = replace(few, photos=[Photo(photo.pixels.clone()) for photo in few.photos])
        return SplatTraining(capture, _RECIPES[method], Plan(1000), seeds=scattered(capture, gaussians))

    training(1000, 1000, 2).step()  # It loads the kernels.
    before, run = psutil.Process().memory_info().rss, training(gaussians, pixels, photos)
    seconds = median_seconds(lambda: [run.step() for _ in range(_STEPS)], 3) / _STEPS
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 1e9


if __name__ == "__main__":
    main()
