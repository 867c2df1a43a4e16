"""`quark render` and `quark view` as users call them: a frame's time and memory, start-up, and the rate in motion."""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import tyro

from benchmarks.figures import report
from ns_common.camera_paths import tour
from quark_cli import commands
from tests.support.commands import read_split, run
from tests.support.viewer_client import MOVES_A_SECOND, address_of, connected

_FRAMES = 40
_SECONDS = 12


def main(data: Path) -> None:
    """
    Args:
        data: A capture. The target for a frame is for photos of 800×600.
    """
    with tempfile.TemporaryDirectory() as scratch:
        finished = run("quark", "render", data, "--output", Path(scratch, "frames"), "--frames", _FRAMES)
        times = sorted(path.stat().st_mtime for path in Path(scratch, "frames").iterdir())
    report("a frame, with its PNG", (times[-1] - times[0]) / (_FRAMES - 1), "s", at_most=0.5)
    report("peak memory", finished.peak_gb, "GB", at_most=3)
    first, fps, widths = fly(data, data)
    report("launch to the first picture", first, "s", at_most=30)
    report("while the camera moves", fps, "fps", at_least=8)
    report("the median picture's width", median(widths), "pixels")


def fly(source: Path, data: Path) -> tuple[float, float, list[int]]:
    """For a capture or a run's config.yml: the seconds to the first picture, and the rate and widths in motion."""
    path = tour(read_split(data)[0].cameras[:8], _SECONDS * MOVES_A_SECOND)
    launch = time.perf_counter()
    program, option = ("ns-viewer", "--load-config") if source.suffix == ".yml" else ("quark", "view")
    with commands.start(program, option, source, stdout=subprocess.PIPE) as process:
        try:
            with connected(address_of(process)) as client:
                while not client.pictures:
                    client.move(path[0])
                start = time.perf_counter()
                for camera in path:
                    client.move(camera)
                end = time.perf_counter()
        finally:
            process.kill()
    widths = [width for when, width in client.pictures if start < when < end]
    return client.pictures[0][0] - launch, len(widths) / (end - start), widths


if __name__ == "__main__":
    tyro.cli(main)
