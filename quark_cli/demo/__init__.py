"""`quark demo`: the whole product in a few minutes, by the commands that a user would type."""

import shlex
from contextlib import redirect_stdout
from datetime import datetime
from io import StringIO
from pathlib import Path
from typing import Any

from ns_common.files import written_folder
from quark_cli.commands import command_line
from quark_cli.demo import children

SPLAT_STEPS = 2000
"""The training steps of quark-gs, which give a recognisable scene in about a minute on a CPU."""
_QUARK_STEPS = 100
"""The training steps of quark-ldm. Few are needed, since it starts from the shipped weights."""
_PHOTO_SIDE = 480
"""The longest side of a photo, in pixels, which keeps the demo to a few minutes on any capture."""


def demo(
    data: Path | None = None,
    output_dir: Path = Path("outputs"),
    splat_steps: int = SPLAT_STEPS,
    quark_steps: int = _QUARK_STEPS,
    viewer: bool = True,
) -> None:
    """Trains both methods briefly, prints their held-out scores, exports a PLY and opens the viewer.

    Args:
        data: The capture to train on. Its photos are shrunk to 480 pixels. Without one, a scene is generated.
        output_dir: The folder in which the runs are stored.
        splat_steps: The number of training steps for quark-gs.
        quark_steps: The number of training steps for quark-ldm.
        viewer: Whether to end by showing the splats in the viewer, until Ctrl-C.
    """
    stamp, root = datetime.now().strftime("%Y-%m-%d_%H%M%S"), output_dir / "demo"
    data = data or _generated_capture(root / "capture")

    shared = ["--data", data, "--output-dir", output_dir, "--experiment-name", "demo", "--timestamp", stamp]
    shared += ["--pipeline.datamanager.max-photo-side", _PHOTO_SIDE]
    configs = {}
    for method, steps in ("quark-gs", splat_steps), ("quark-ldm", quark_steps):
        children.run("ns-train", method, *shared, "--max-num-iterations", steps, output=root / method / stamp)
        configs[method] = root / method / stamp / "config.yml"
    ply = configs["quark-gs"].with_name("splat.ply")
    children.run(
        "ns-export", "gaussian-splat", "--load-config", configs["quark-gs"], "--output-dir", ply.parent, output=ply
    )

    print("\nOn the held-out photos:")
    for method, config in configs.items():
        scores = _scores(config)
        print(f"  {method:9}  PSNR {scores['psnr']:.2f} dB  SSIM {scores['ssim']:.3f}  {scores['fps']:.0f} fps")
    print(f"The splats are in {ply}")
    print(
        f"To see Quark's views: {shlex.join(command_line('ns-viewer', '--load-config', configs['quark-ldm']))}",
        flush=True,
    )
    if viewer:
        children.serve(configs["quark-gs"])


def _generated_capture(folder: Path) -> Path:
    """Returns `folder`, with a generated capture in it. That is always the same one, so an earlier demo's is kept."""
    from ns_common.procedural.courtyard import photograph
    from ns_common.procedural.folder import write_folder

    if not (folder / "transforms.json").exists():
        print(f"Generating a capture in {folder}", flush=True)
        with written_folder(folder) as scratch:
            write_folder(photograph(), scratch)
    return folder


def _scores(config: Path) -> dict[str, float]:
    """Returns the scores that `ns-eval` gives, except LPIPS, which needs a download."""
    from nerfstudio.utils.eval_utils import eval_setup

    with redirect_stdout(StringIO()):
        pipeline: Any = eval_setup(config)[1]
        return pipeline.get_average_eval_image_metrics(with_lpips=False)
