"""A run's progress, as a line of JSON for each of a few hundred steps."""

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from ns_common.files import written

NAME = "history.jsonl"
"""The history is the file of this name in the run's folder."""
_ROWS = 240
"""About so many rows cover a run, which is enough for a smooth curve."""
_FEWEST_STEPS = 20
"""The shortest interval between rows, in steps. Each row waits for the GPU."""
_SCORED_ROWS = 12
"""About so many rows have a held-out PSNR, which costs two renderings."""
_FEWEST_ROWS = 5
"""The rows that have a PSNR are at least so many rows apart, so that scoring does not slow a short run."""


def read_history(run: Path) -> list[dict[str, float]]:
    """Reads the rows of a run's history. A line that a killed run or a full disk left unfinished is dropped."""
    path, rows = run / NAME, []
    for line in path.read_text().splitlines() if path.is_file() else ():
        with suppress(json.JSONDecodeError):
            rows.append(json.loads(line))
    return rows


class History:
    """The writer of a run's history, from which `quark report` draws its curves."""

    def __init__(self, run: Path, earlier: Path | None, steps_done: int) -> None:
        """Starts the file in the folder `run`, with the rows that the `earlier` run had by `steps_done`."""
        rows = [row for row in (read_history(earlier) if earlier else ()) if row["step"] <= steps_done]
        self._path, self._start = run / NAME, time.monotonic() - (rows[-1]["seconds"] if rows else 0)
        self._losses: list[Tensor] = []
        with written(self._path) as scratch:
            scratch.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def add(self, step: int, steps: int, loss: Tensor, statistics: dict[str, float], psnr: Callable[[], float]) -> None:
        """Notes a step's loss, and writes a row if one is due. `psnr` is called only for the rows that have it."""
        self._losses.append(loss)
        period = max(_FEWEST_STEPS, steps // _ROWS)
        if step % period and step != steps:
            return
        row = {"step": step, "seconds": time.monotonic() - self._start} | statistics
        row["loss"], self._losses = float(sum(self._losses)) / len(self._losses), []
        if step == steps or step // period % max(_FEWEST_ROWS, steps // period // _SCORED_ROWS) == 0:
            row["psnr"] = psnr()
        finite = {name: value for name, value in row.items() if math.isfinite(value)}
        with suppress(OSError), self._path.open("a") as file:  # A full disk is for the checkpoint to report.
            file.write(json.dumps(finite) + "\n")
