"""The speed of the splat methods, by itself and beside OpenSplat."""

import json
import re
import shutil
import tempfile
import time
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import psutil
from matplotlib.figure import Figure

from benchmarks.figures import median_seconds, report, score_splats
from gs_ns.budget import steps_for
from gs_ns.formats import load_splats
from gs_ns.recipe import FAST_RECIPE, Recipe
from gs_ns.splats import Splats
from gs_ns.training import SplatTraining
from ns_common.capture.photo import Photo
from ns_common.training import Plan
from tests.support.commands import Finished, read_split, run, train
from tests.support.scenes import courtyard, scattered

_FIRST_TIMED = 10
"""The first step that `splat_step` times, once start-up is over."""
_LAST_TIMED = 490
"""The last step that it times, before either program densifies."""
_BASE = {"gaussians": 200_000, "pixels": 200_000, "photos": 30}
"""The sizes that `splat_scaling` multiplies by ten, one at a time."""
_RECIPES = {"quark-gs": Recipe(), "quark-gs-fast": replace(FAST_RECIPE, num_downscales=0, schedule_length=None)}
"""Its recipes, both at full resolution from the first step."""
_VIEWS = 6
"""The different views among its photos. The rest are copies, which need no tracing."""
_TIMED_STEPS = 12
"""The steps in each of its timings: two rounds of those views."""
_OPENSPLAT_STEP = r"Step (\d+):"
"""The start of the line that OpenSplat logs for a step."""
_OPENSPLAT_STEPS = 7000
"""The length of OpenSplat's run, which is the paper's short one."""
_OPENSPLAT_SAVES_EVERY = 250
"""The steps between the files that OpenSplat saves to be scored."""
_OPENSPLAT_SCORES = "progress.json"
"""The file in which `splat_opensplat` leaves those scores for `splat_race`."""
_SCORED_EVERY = 50
"""The steps between our own scores in that race."""


def splat_step(data: Path, opensplat: Path | None = None) -> None:
    """A quark-gs step through ns-train, beside OpenSplat's on the same capture.

    It times steps 10 to 490, before either program densifies, by when their log lines arrive.

    Args:
        data: A capture in nerfstudio's format. The target is for Mip-NeRF 360's garden at 648×420.
        opensplat: An OpenSplat 1.2.0 executable.
    """
    with tempfile.TemporaryDirectory() as scratch:
        ours = _step_seconds(train("quark-gs", data, Path(scratch), _LAST_TIMED + 10)[1], r"(\d+) \(")
        report("quark-gs", 1000 * ours, "ms a step")
        if opensplat:
            finished = run(
                opensplat.absolute(), data, "--cpu", "-n", _LAST_TIMED + 10, "-o", Path(scratch, "splat.ply")
            )
            theirs = _step_seconds(finished, _OPENSPLAT_STEP)
            report("OpenSplat", 1000 * theirs, "ms a step")
            report("speed-up", theirs / ours, "×", at_least=15)


def _step_seconds(finished: Finished, pattern: str) -> float:
    times = _step_times(finished, pattern)
    return (times[_LAST_TIMED] - times[_FIRST_TIMED]) / (_LAST_TIMED - _FIRST_TIMED)


def _step_times(finished: Finished, pattern: str) -> dict[int, float]:
    """The seconds from launch at which each step's log line arrived."""
    return {int(match[1]): seconds for seconds, line in finished.lines if (match := re.match(pattern, line))}


def splat_scaling() -> None:
    """How a step's time and memory grow with ten times the Gaussians, the pixels or the photos.

    Each size runs in a process of its own. Memory is its peak, less what it held before it made its inputs.
    """
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for method in _RECIPES:
            base = pool.apply(_step_cost, [method], _BASE)
            print(f"{method}, with {_BASE}: {1000 * base[0]:.1f} ms a step, {base[1]:.2f} GB")
            for name, size in _BASE.items():
                found = pool.apply(_step_cost, [method], _BASE | {name: 10 * size})
                for what, large, small in zip(("time", "memory"), found, base, strict=True):
                    report(f"  {what} with ten times the {name}", large / small, "×", at_most=11)


def _step_cost(method: str, gaussians: int, pixels: int, photos: int) -> tuple[float, float]:
    """The seconds that a step takes, and the run's peak memory in GB."""

    def training(gaussians: int, pixels: int, photos: int) -> SplatTraining:
        height = round((pixels * 3 / 4) ** 0.5)
        few = courtyard(_VIEWS, pixels // height, height, 1 / 6).subset(view % _VIEWS for view in range(photos))
        capture = replace(few, photos=[Photo(photo.pixels.clone()) for photo in few.photos])
        return SplatTraining(capture, _RECIPES[method], Plan(1000), seeds=scattered(capture, gaussians))

    training(1000, 1000, 2).step()  # It loads the kernels.
    before, timed = psutil.Process().memory_info().rss, training(gaussians, pixels, photos)
    seconds = median_seconds(lambda: [timed.step() for _ in range(_TIMED_STEPS)], 3) / _TIMED_STEPS
    # getrusage would give the parent's peak, if that is higher.
    peak = 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
    return seconds, (peak - before) / 1e9


def splat_opensplat(data: Path, opensplat: Path, output_dir: Path) -> None:
    """OpenSplat's held-out PSNR against time, which `splat-race` needs.

    It trains OpenSplat on a capture's training photos, and scores each scene that it saves.

    Args:
        data: A capture in nerfstudio's format, with every 8th photo held out.
        opensplat: An OpenSplat 1.2.0 executable.
        output_dir: A new folder for the run.
    """
    training, held_out = read_split(data)
    shutil.copytree(data, output_dir / "capture", copy_function=shutil.copyfile)
    meta = json.loads((data / "transforms.json").read_text())
    meta["frames"] = [frame for frame in meta["frames"] if Path(frame["file_path"]).name in training.names]
    (output_dir / "capture/transforms.json").write_text(json.dumps(meta))
    flags = "--cpu", "-n", _OPENSPLAT_STEPS, "-s", _OPENSPLAT_SAVES_EVERY, "-o", output_dir / "splat.ply"
    times = _step_times(run(opensplat.absolute(), output_dir / "capture", *flags), _OPENSPLAT_STEP)
    centred = [replace(camera, cx=camera.width / 2, cy=camera.height / 2) for camera in held_out.cameras]
    rows = []
    for step in range(_OPENSPLAT_SAVES_EVERY, _OPENSPLAT_STEPS + 1, _OPENSPLAT_SAVES_EVERY):
        gaussians = load_splats(output_dir / f"splat_{step}.ply").moved(training.world_transform).gaussians
        psnr = score_splats(Splats(gaussians, False, 0.01 * training.extent), replace(held_out, cameras=centred))
        rows.append({"seconds": times[step] - times[min(times)], "psnr": psnr, "gaussian_count": len(gaussians)})
    (output_dir / _OPENSPLAT_SCORES).write_text(json.dumps(rows))


def splat_race(
    data: Path, opensplat_run: Path, plot: Path = Path("race.png"), paper_steps: int = _OPENSPLAT_STEPS
) -> None:
    """Held-out PSNR against time for both presets and OpenSplat, and how soon each reaches OpenSplat's best.

    Our clock starts before seeding, and stops while the held-out photos are scored.

    Args:
        data: A capture.
        opensplat_run: The folder in which `splat-opensplat` trained on it.
        plot: The picture to write.
        paper_steps: The length of the quark-gs run.
    """
    fast_steps = steps_for(read_split(data)[0], FAST_RECIPE)
    runs = {"quark-gs-fast": (FAST_RECIPE, fast_steps), "quark-gs": (Recipe(), paper_steps)}
    theirs = [(row["seconds"], row["psnr"]) for row in json.loads((opensplat_run / _OPENSPLAT_SCORES).read_text())]
    their_seconds, goal = max(theirs, key=lambda point: point[1])
    curves = {name: _curve(data, *settings) for name, settings in runs.items()}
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


BENCHMARKS = (splat_step, splat_scaling, splat_opensplat, splat_race)
