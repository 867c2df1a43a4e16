"""A quark-gs step through ns-train, beside OpenSplat's on the same capture."""

import re
import tempfile
from pathlib import Path

import tyro

from benchmarks.figures import report
from tests.support.commands import Finished, run, train

FIRST, LAST = 10, 490


def main(data: Path, opensplat: Path | None = None) -> None:
    """Times steps 10 to 490, before either program densifies, by when their log lines arrive.

    Args:
        data: A capture in nerfstudio's format. The target is for Mip-NeRF 360's garden at 648×420.
        opensplat: An OpenSplat 1.2.0 executable.
    """
    with tempfile.TemporaryDirectory() as scratch:
        ours = _step_seconds(train("quark-gs", data, Path(scratch), LAST + 10)[1], r"(\d+) \(")
        report("quark-gs", 1000 * ours, "ms a step")
        if opensplat:
            finished = run(opensplat.absolute(), data, "--cpu", "-n", LAST + 10, "-o", Path(scratch, "splat.ply"))
            theirs = _step_seconds(finished, r"Step (\d+):")
            report("OpenSplat", 1000 * theirs, "ms a step")
            report("speed-up", theirs / ours, "×", at_least=15)


def _step_seconds(finished: Finished, pattern: str) -> float:
    times = {int(match[1]): seconds for seconds, line in finished.lines if (match := re.match(pattern, line))}
    return (times[LAST] - times[FIRST]) / (LAST - FIRST)


if __name__ == "__main__":
    tyro.cli(main)
