"""`quark demo`: the whole product in a few minutes, by the commands that a user would type."""

import os
import re
import shlex
import subprocess
import webbrowser
from contextlib import redirect_stdout, suppress
from datetime import datetime
from io import StringIO
from pathlib import Path
from typing import Any

from ns_common.errors import UserError
from quark_cli.commands import command_line, start

SPLAT_STEPS, QUARK_STEPS = 2000, 100
_PHOTO_SIDE = 480


def demo(
    data: Path | None = None,
    output_dir: Path = Path("outputs"),
    splat_steps: int = SPLAT_STEPS,
    quark_steps: int = QUARK_STEPS,
    viewer: bool = True,
) -> None:
    """Trains both methods briefly, prints their held-out scores, exports a PLY and opens the viewer.

    Args:
        data: A capture in nerfstudio's format, shrunk to 480 pixels. Without one, a scene is generated.
        output_dir: Where the runs go.
        splat_steps: Training steps for quark-gs.
        quark_steps: Training steps for quark-ldm.
        viewer: End by serving the splats in the viewer, until Ctrl-C.
    """
    stamp, root = datetime.now().strftime("%Y-%m-%d_%H%M%S"), output_dir / "demo"
    if data is None:
        from ns_common.procedural.courtyard import photograph
        from ns_common.procedural.folder import write_folder

        data = root / "capture"
        print(f"Generating a capture in {data}", flush=True)
        write_folder(photograph(), data)

    shared = ["--data", data, "--output-dir", output_dir, "--experiment-name", "demo", "--timestamp", stamp]
    shared += ["--pipeline.datamanager.max-photo-side", _PHOTO_SIDE]
    _run("ns-train", "quark-gs", *shared, "--max-num-iterations", splat_steps)
    _run("ns-train", "quark-ldm", *shared, "--max-num-iterations", quark_steps)
    configs = {method: root / method / stamp / "config.yml" for method in ("quark-gs", "quark-ldm")}
    exports = configs["quark-gs"].parent
    _run("ns-export", "gaussian-splat", "--load-config", configs["quark-gs"], "--output-dir", exports)

    print("\nOn the held-out photos:")
    for method, config in configs.items():
        scores = _scores(config)
        print(f"  {method:9}  PSNR {scores['psnr']:.2f} dB  SSIM {scores['ssim']:.3f}  {scores['fps']:.0f} fps")
    print(f"The splats are in {exports / 'splat.ply'}")
    print(
        f"To see Quark's views: {shlex.join(command_line('ns-viewer', '--load-config', configs['quark-ldm']))}",
        flush=True,
    )
    if viewer:
        _serve(configs["quark-gs"])


def _scores(config: Path) -> dict[str, float]:
    """`ns-eval`'s, less LPIPS, which needs a download."""
    from nerfstudio.utils.eval_utils import eval_setup

    with redirect_stdout(StringIO()):
        pipeline: Any = eval_setup(config)[1]
        return pipeline.get_average_eval_image_metrics(with_lpips=False)


def _start(name: str, *arguments: object, stdout: int | None = None) -> "subprocess.Popen[str]":
    print(f"\n$ {shlex.join([name, *map(str, arguments)])}", flush=True)
    return start(name, *arguments, stdout=stdout)


def _run(name: str, *arguments: object) -> None:
    with _start(name, *arguments) as process:
        if process.wait():
            raise UserError(f"{name} failed.")


def _serve(config: Path) -> None:
    with _start("ns-viewer", "--load-config", config, stdout=subprocess.PIPE) as process, suppress(KeyboardInterrupt):
        for line in process.stdout or ():
            if address := re.search(r"http://[\d.]+:\d+", line):
                print(f"The viewer is at {address[0]}. Ctrl-C ends it.", flush=True)
                if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):  # Or a text browser would open.
                    webbrowser.open(address[0])
        if process.wait():
            raise UserError("ns-viewer failed.")
