"""`make bench`: every feature through the command that users call, on a small generated capture and on theirs."""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tyro

from benchmarks.figures import report
from benchmarks.harness import run, train
from benchmarks.quark_viewing import first_picture
from gs_ns.recipe import FAST_STEPS
from ns_common.procedural.courtyard import photograph
from ns_common.procedural.folder import write_folder

_LOG_EVERY = 10


def main(data: str = "", splat_steps: int = FAST_STEPS, quark_steps: int = 100) -> None:
    """
    Args:
        data: The large capture, if any.
        splat_steps: The length of each splat run.
        quark_steps: That of the quark-ldm run.
    """
    imports = run(sys.executable, "-c", "import nerfstudio.scripts.train").seconds
    report("nerfstudio's own imports", imports, "s")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_folder(photograph(17, 160, 120, turn=1 / 6), scratch / "small")
        _first_run(scratch)
        for capture in [scratch / "small", *[Path(data)] * bool(data)]:
            for method, steps in ("quark-gs", splat_steps), ("quark-gs-fast", splat_steps), ("quark-ldm", quark_steps):
                print(f"\n{capture.name}, {method}")
                _commands(_training(method, capture, scratch, steps, imports), method)


def _first_run(scratch: Path) -> None:
    """quark-gs-fast needs every kernel that training compiles."""
    caches = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"), str(scratch / "kernels"))
    with patch.dict(os.environ, caches):
        cold, warm = (train("quark-gs-fast", scratch / "small", scratch / "runs", 50)[1] for _ in range(2))
    print(*(line for _, line in cold.lines if line.startswith("Compiling")), sep="", end="")
    report("the first run, beyond the second", cold.seconds - warm.seconds, "s", at_most=60)


def _training(method: str, capture: Path, scratch: Path, steps: int, imports: float) -> Path:
    config, finished = train(method, capture, scratch / "runs", steps)
    logged = {int(match[1]): at for at, line in finished.lines if (match := re.match(r"(\d+) \(", line))}
    ready = next(at for at, line in finished.lines if line.startswith("Training on"))
    spans = np.diff([logged[step] for step in range(0, steps, _LOG_EVERY)])
    report("loading and seeding, beyond the imports", ready - imports, "s")
    report("the first step, beyond the imports", logged[0] - imports, "s", at_most=3 if method == "quark-gs" else None)
    for name, part in ("an early step", spans[: 1 + len(spans) // 10]), ("a late step", spans[-1 - len(spans) // 10 :]):
        report(name, 1000 * float(np.median(part)) / _LOG_EVERY, "ms")
    report("the longest pause, to densify, save or score", float((spans[1:] - spans[:-1]).max(initial=0)), "s")
    report("the last steps, saving and ending", finished.seconds - max(logged.values()), "s")
    report("the whole run", finished.seconds, "s")
    report("peak memory", finished.peak_gb, "GB")
    report(
        "loading the checkpoint, with start-up",
        train(method, capture, scratch / "runs", steps, "--load-dir", config.parent)[1].seconds,
        "s",
    )
    return config


def _commands(config: Path, method: str) -> None:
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
    report("ns-viewer's first picture", first_picture(config), "s")


if __name__ == "__main__":
    tyro.cli(main)
