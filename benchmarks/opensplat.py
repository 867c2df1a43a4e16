"""Training OpenSplat on a capture's training photos, and scoring what it saves."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import tyro

from benchmarks.figures import score_splats
from gs_ns.formats import load_splats
from gs_ns.splats import Splats
from tests.support.commands import read_split, run

STEPS, _SAVE_EVERY, _RESULT = 7000, 250, "progress.json"


def main(data: Path, opensplat: Path, output_dir: Path) -> None:
    """Writes the held-out PSNR of each saved scene, with the seconds since the first step, for `splat_race`.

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
    flags = "--cpu", "-n", STEPS, "-s", _SAVE_EVERY, "-o", output_dir / "splat.ply"
    lines = run(opensplat.absolute(), output_dir / "capture", *flags).lines
    times = {int(match[1]): seconds for seconds, line in lines if (match := re.match(r"Step (\d+):", line))}
    centred = [replace(camera, cx=camera.width / 2, cy=camera.height / 2) for camera in held_out.cameras]
    rows = []
    for step in range(_SAVE_EVERY, STEPS + 1, _SAVE_EVERY):
        gaussians = load_splats(output_dir / f"splat_{step}.ply").moved(training.world_transform).gaussians
        psnr = score_splats(Splats(gaussians, False, 0.01 * training.extent), replace(held_out, cameras=centred))
        rows.append({"seconds": times[step] - times[min(times)], "psnr": psnr, "gaussian_count": len(gaussians)})
    (output_dir / _RESULT).write_text(json.dumps(rows))


def read_progress(output_dir: Path) -> list[dict[str, float]]:
    return json.loads((output_dir / _RESULT).read_text())


if __name__ == "__main__":
    tyro.cli(main)
