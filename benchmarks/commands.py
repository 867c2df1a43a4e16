"""Whole commands, timed from launch to end as users call them."""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np

from benchmarks.figures import report, score_splats
from benchmarks.quark_speed import fly
from gs_ns.formats import FORMATS, load_splats
from gs_ns.recipe import FAST_RECIPE, Recipe
from gs_ns.training.density import densifies_at
from ns_common.procedural.courtyard import photograph
from ns_common.procedural.folder import write_folder
from quark_cli.demo import SPLAT_STEPS
from tests.support.commands import Finished, evaluate, read_split, run, train

_LOG_EVERY = 10
"""Steps between the lines of ns-train's log."""
_LAUNCHES = 3
"""Start-up times are the median of so many launches."""
_IMPORTED = "Saving checkpoints to"
"""The first line that ns-train prints after its imports."""
_RECIPES = {"quark-gs": Recipe(), "quark-gs-fast": FAST_RECIPE}
_OUR_IMPORTS = """
import time, nerfstudio.engine.trainer, nerfstudio.models.splatfacto, nerfstudio.configs.dataparser_configs
start = time.perf_counter()
import gs_ns.plugin.methods, quark_ns.plugin.methods
print(time.perf_counter() - start)
"""


def every_command(data: str = "", paper_steps: int = 2000, quark_steps: int = 100) -> None:
    """Times every command for each method, on a small generated capture and on a large one.

    Args:
        data: The large capture, if any.
        paper_steps: The length of the quark-gs run. quark-gs-fast takes its default.
        quark_steps: That of the quark-ldm run.
    """
    ours = median(float(run(sys.executable, "-c", _OUR_IMPORTS).lines[-1][1]) for _ in range(_LAUNCHES))
    report("our imports", ours, "s")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_folder(photograph(17, 160, 120, turn=1 / 6), scratch / "small")
        _first_run(scratch)
        for capture in [scratch / "small", *[Path(data)] * bool(data)]:
            for method, steps in ("quark-gs", paper_steps), ("quark-gs-fast", None), ("quark-ldm", quark_steps):
                print(f"\n{capture.name}, {method}")
                config = _training(method, capture, scratch, steps, ours)
                _commands(config, method, capture)


def _first_run(scratch: Path) -> None:
    """quark-gs-fast needs every kernel that training compiles."""
    caches = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"), str(scratch / "kernels"))
    with patch.dict(os.environ, caches):
        cold, warm = (train("quark-gs-fast", scratch / "small", scratch / "runs", 50)[1] for _ in range(2))
    print(*(line for _, line in cold.lines if line.startswith("Compiling")), sep="", end="")
    report("the first run, beyond the second", cold.seconds - warm.seconds, "s", at_most=60)


def _training(method: str, capture: Path, scratch: Path, steps: int | None, our_imports: float) -> Path:
    """nerfstudio's imports vary by seconds, so each time counts from the line that ns-train prints after them."""
    shorter = [train(method, capture, scratch / "runs", 2)[1] for _ in range(_LAUNCHES - 1)]
    config, finished = train(method, capture, scratch / "runs", steps)

    def until(pattern: str) -> float:
        return median(_when(one, pattern) - _when(one, _IMPORTED) for one in (*shorter, finished))

    report("nerfstudio's own imports", _when(finished, _IMPORTED) - our_imports, "s")
    report("loading photos and seeding", until("Training on"), "s")
    target = 3 if method in _RECIPES else None
    report("the first step, beyond those imports", our_imports + until(r"^0 \("), "s", at_most=target)

    logged = {int(match[1]): at for at, line in finished.lines if (match := re.match(r"(\d+) \(", line))}
    steps = max(logged) + 1
    ends = range(_LOG_EVERY, steps, _LOG_EVERY)
    spans = np.array([logged[end] - logged[end - _LOG_EVERY] for end in ends])
    for name, part in ("an early step", spans[: 1 + len(spans) // 10]), ("a late step", spans[-1 - len(spans) // 10 :]):
        report(name, 1000 * float(np.median(part)) / _LOG_EVERY, "ms")
    if method in _RECIPES:
        recipe = _RECIPES[method].for_run(steps)
        holds = [any(densifies_at(end + 1 - back, steps, recipe) for back in range(_LOG_EVERY)) for end in ends]
        report("a densification", 1000 * float(np.median((spans - np.roll(spans, -1))[holds])), "ms")
    last_steps = (steps - 1 - ends[-1]) * spans[-1] / _LOG_EVERY
    report("the last score, and saving", _when(finished, "Training Finished") - logged[ends[-1]] - last_steps, "s")
    report("the whole run", finished.seconds, "s")
    report("peak memory", finished.peak_gb, "GB")
    resumed = train(method, capture, scratch / "runs", steps, "--load-dir", config.parent)[1]
    report("loading photos and the checkpoint", _when(resumed, "Training on") - _when(resumed, _IMPORTED), "s")
    return config


def _when(finished: Finished, pattern: str) -> float:
    return next(at for at, line in finished.lines if re.search(pattern, line))


def _commands(config: Path, method: str, capture: Path) -> None:
    here, load = config.parent, ("--load-config", config)
    commands = {
        "ns-eval": ("ns-eval", *load, "--output-path", here / "scores.json"),
        "ns-render dataset": ("ns-render", "dataset", *load, "--output-path", here / "renders"),
        "quark export, splats": ("quark", "export", here, here / "a.spz"),
        "quark export, a mesh": ("quark", "export", here, here / "mesh.ply", "--as", "mesh"),
        "quark report": ("quark", "report", here, "--output", here / "report.html", "--no-lpips"),
    } | ({} if method == "quark-ldm" else {"ns-export": ("ns-export", "gaussian-splat", *load, "--output-dir", here)})
    for name, (program, *arguments) in commands.items():
        report(name, run(str(program), *arguments).seconds, "s")
    report("a frame", 1000 / json.loads((here / "scores.json").read_text())["results"]["fps"], "ms")
    first, fps, widths = fly(config, capture)
    report("ns-viewer's first picture", first, "s")
    report(f"while its camera moves, {median(widths):.0f} pixels wide", fps, "fps")


def demo() -> None:
    """Times `quark demo` with no kernel compiled, and compares random initialisation with the capture's points."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["NUMBA_CACHE_DIR"] = os.environ["XDG_CACHE_HOME"] = name  # A first run compiles every kernel.
        report("quark demo", run("quark", "demo", "--output-dir", scratch, "--no-viewer").seconds, "s", at_most=240)
        del os.environ["XDG_CACHE_HOME"]
        from_points = evaluate(next(scratch.glob("demo/quark-gs/*/config.yml")))["psnr"]
        config, _ = train(
            "quark-gs", scratch / "demo/capture", scratch, SPLAT_STEPS, "--pipeline.model.random-init", True
        )
        at_random = evaluate(config)["psnr"]
    report("seeded from its points", from_points, "dB")
    report("seeded at random", at_random, "dB")
    report("loss", from_points - at_random, "dB", at_most=1)


def from_photos(photos: Path | None = None, bake: Path | None = None) -> None:
    """Times the way from bare photos to a view on screen, and from a capture to baked splats.

    Args:
        photos: A folder of photos. The target is for guitar_room's 35.
        bake: A capture. The target is for Real Forward-Facing's horns.
    """
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if photos:
            prepared = run("quark", "prepare", photos, scratch / "capture")
            placed = next(match for _, line in prepared.lines if (match := re.match(r"Placed (\d+)", line)))
            report("photos placed", int(placed[1]), "", at_least=33)
            report("quark prepare", prepared.seconds, "s")
            first = fly(scratch / "capture", scratch / "capture")[0]
            report("to a view on screen", prepared.seconds + first, "s", at_most=180)
        if bake:
            config = train("quark-ldm", bake, scratch, 0)[0]  # A run, so that the held-out photos stay out of it.
            own, held_out = evaluate(config)["psnr"], read_split(bake)[1]
            for name, flags in ("with no polish", ("--polish-steps", 0)), ("polished", ()):
                report(
                    f"the bake, {name}",
                    run("quark", "export", config, scratch / "a.ply", *flags).seconds,
                    "s",
                    at_most=60,
                )
                baked = score_splats(load_splats(scratch / "a.ply").moved(FORMATS[".ply"].axes.T), held_out)
                report(f"{baked:.2f} dB, under Quark's {own:.2f}", own - baked, "dB", at_most=None if flags else 2)


BENCHMARKS = every_command, demo, from_photos
