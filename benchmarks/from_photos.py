"""From bare photos to a view on screen, and from a capture to baked splats."""

import re
import tempfile
from pathlib import Path

import tyro

from benchmarks.figures import report, score_splats
from benchmarks.quark_viewing import fly
from gs_ns.formats import FORMATS, load_splats
from tests.support.commands import evaluate, read_split, run, train


def main(photos: Path | None = None, bake: Path | None = None) -> None:
    """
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


if __name__ == "__main__":
    tyro.cli(main)
