"""What pose refinement, the bilateral grid and antialiasing gain in quark-gs-fast, through ns-train and ns-eval."""

import json
import tempfile
from pathlib import Path

import numpy as np
import tyro
from scipy.spatial.transform import Rotation

from benchmarks.figures import report
from gs_ns.recipe import FAST_STEPS
from tests.support.commands import evaluate, train

_ERROR = np.radians(0.3)


def main(data: Path | None = None, uneven: Path | None = None, steps: int = FAST_STEPS) -> None:
    """
    Args:
        data: A capture with a transforms.json, for poses and antialiasing.
        uneven: A capture whose exposure varies. The target is for Tanks and Temples' train.
        steps: The length of each run.
    """
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def run(capture: Path, *flags: object) -> Path:
            return train("quark-gs-fast", capture, scratch / "runs", steps, *flags)[0]

        if data:
            clean, turned = run(data), _turned(data.absolute(), scratch / "turned")
            refined = run(turned, "--pipeline.model.camera-optimizer.mode", "SO3xR3")
            true, lost, won = (evaluate(config)["psnr"] for config in (clean, run(turned), refined))
            report(
                f"true poses {true:.2f}, turned {lost:.2f}, refined {won:.2f} dB",
                (won - lost) / (true - lost),
                "won back",
                2 / 3,
            )
            classic, smooth = map(_at_a_quarter, (clean, run(data, "--pipeline.model.rasterize-mode", "antialiased")))
            report(
                f"at a quarter, classic {classic:.2f}, antialiased {smooth:.2f} dB", smooth - classic, "dB", at_least=2
            )
        if uneven:
            flags = "--pipeline.model.color-corrected-metrics", True, "--pipeline.model.use-bilateral-grid"
            plain, gridded = (evaluate(run(uneven, *flags, on)) for on in (False, True))
            print(
                *(
                    f"{name}: {plain[name]:.2f} without the grid, {gridded[name]:.2f} with it."
                    for name in ("psnr", "cc_psnr")
                )
            )
            report("the bilateral grid, colour-corrected", gridded["cc_psnr"] - plain["cc_psnr"], "dB", at_least=1)


def _turned(data: Path, folder: Path) -> Path:
    """A copy whose training cameras are each turned about a random axis."""
    meta, rng = json.loads((data / "transforms.json").read_text()), np.random.default_rng(0)
    for index, frame in enumerate(sorted(meta["frames"], key=lambda frame: frame["file_path"])):
        pose, turn = (
            np.array(frame["transform_matrix"]),
            Rotation.random(rng=rng).apply([_ERROR * bool(index % 8), 0, 0]),
        )
        pose[:3, :3] = Rotation.from_rotvec(turn).as_matrix() @ pose[:3, :3]
        frame["transform_matrix"] = pose.tolist()
    folder.mkdir()
    for part in set(data.iterdir()) - {data / "transforms.json"}:
        (folder / part.name).symlink_to(part)
    (folder / "transforms.json").write_text(json.dumps(meta))
    return folder


def _at_a_quarter(config: Path) -> float:
    config.write_text(config.read_text().replace("camera_res_scale_factor: 1.0", "camera_res_scale_factor: 0.25"))
    return evaluate(config)["psnr"]


if __name__ == "__main__":
    tyro.cli(main)
