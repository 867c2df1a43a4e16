"""The paper's full run with the viewer open: its score beside that at 7,000 steps, and its memory."""

import subprocess
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import psutil
import tyro
from websockets.exceptions import WebSocketException

from benchmarks.figures import report, score_splats
from gs_ns.recipe import STEPS, Recipe
from gs_ns.splats import Splats
from ns_common.training import checkpoint
from ns_common.training.history import read_history
from quark_cli import commands
from quark_cli.runs import Run
from tests.support.commands import read_split
from tests.support.viewer_client import address_of, connected

_SHORT = 6998
"""Counted from 0, the last step before the short run would densify once more."""
_SECONDS_A_VIEW, _VIEWS_A_VISIT = 10, 12


def main(data: Path, output_dir: Path) -> None:
    """A client looks from another photo's place every 10 seconds, and connects anew every two minutes.

    Args:
        data: A capture.
        output_dir: A new folder for the run.
    """
    (training, held_out), run = read_split(data), output_dir / "long/quark-gs/run"
    place = "--output-dir", output_dir, "--experiment-name", "long", "--timestamp", "run"
    saves = "--steps-per-save", _SHORT, "--save-only-latest-checkpoint", False
    cameras, pictures, memory = cycle(training.cameras), 0, {}
    with commands.start("ns-train", "quark-gs", "--data", data, *place, *saves, stdout=subprocess.PIPE) as process:
        address = address_of(process)
        while process.poll() is None:
            with suppress(WebSocketException, OSError), connected(address) as client:
                for _ in range(_VIEWS_A_VISIT):
                    client.move(next(cameras))
                    for row in read_history(run)[-1:]:
                        memory[row["step"]] = row["gaussian_count"], psutil.Process(process.pid).memory_info().rss / 1e9
                    time.sleep(_SECONDS_A_VIEW)
                    pictures += len(client.pictures)
                    client.pictures.clear()
    if process.returncode:
        raise SystemExit(f"The run ended with {process.returncode}.")
    for step, (count, used) in list(memory.items())[:: 1 + len(memory) // 12]:
        print(f"step {step:,}: {count:,} Gaussians, {used:.2f} GB")
    print(f"The viewer sent {pictures:,} pictures.")
    settled = [used for step, (_, used) in memory.items() if step > Recipe.stop_split_at]
    report("memory's growth once the count is fixed", max(settled) / settled[0], "×", at_most=1.05)
    short, full = (
        score_splats(Splats.of_run(Run.open(checkpoint.path_for(run / "nerfstudio_models", step)).state), held_out)
        for step in (_SHORT, STEPS - 1)
    )
    report("PSNR at 7,000 steps", short, "dB")
    report("PSNR at 30,000", full, "dB", at_least=round(short, 2))


if __name__ == "__main__":
    tyro.cli(main)
