"""`quark export` of a splat run to each format: its size, and its picture once splat-transform has read it back."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import tyro

from benchmarks.figures import report, score_splats
from gs_ns.formats import FORMATS, load_splats, save_splats
from gs_ns.splats import Splats
from ns_common.training import checkpoint
from quark_cli.export import export
from quark_cli.runs import Run
from tests.support.commands import evaluate, run
from tests.support.node_tools import gltf_errors, splat_transform

_SECONDS = {".ply": 2, ".spz": 5}


def main(run_folder: Path, quality: bool = True, speed: bool = True) -> None:
    """
    Args:
        run_folder: A splat run.
        quality: Compare sizes and pictures.
        speed: Time 1 M Gaussians, which are the run's own and, if it has fewer, jittered copies of them.
    """
    opened = Run.open(run_folder)
    with tempfile.TemporaryDirectory() as scratch:
        if quality:
            _quality(opened, Path(scratch))
        if speed:
            _speed(opened, Path(scratch))


def _quality(opened: Run, scratch: Path) -> None:
    held_out, own = opened.pipeline(None).datamanager.eval_dataset.capture, Splats.of_run(opened.state)
    expected, plain = (
        evaluate(opened.folder / "config.yml")["psnr"],
        Splats(own.gaussians.with_sh_degree(0), near=own.near),
    )
    for suffix in sorted(FORMATS, key=lambda suffix: suffix != ".ply"):
        run("quark", "export", opened.folder, path := scratch / f"a{suffix}")
        splat_transform(path, scratch / "back.ply")
        # It turns a .glb to the axes of a PLY, and leaves every other format's numbers as they are.
        back = load_splats(scratch / "back.ply").moved(FORMATS[".ply" if suffix == ".glb" else suffix].axes.T)
        lost = (score_splats(plain, held_out) if suffix == ".splat" else expected) - score_splats(
            Splats(back.gaussians, own.antialiased, own.near), held_out
        )
        report(f"{suffix}, lost", lost, "dB", at_most=0.5)
        smaller = (scratch / "a.ply").stat().st_size / path.stat().st_size
        report(f"{suffix}, smaller than the PLY", smaller, "×", at_least=8 if suffix in (".spz", ".sog") else None)
    report("errors from the glTF validator", len(gltf_errors(scratch / "a.glb")), "", at_most=0)


def _speed(opened: Run, scratch: Path) -> None:
    """From a checkpoint, through the command's function, with its imports and kernels loaded."""
    gaussians = Splats.of_run(opened.state).gaussians
    rows = torch.from_numpy(np.linspace(0, len(gaussians) - 1, 1_000_000).round()).long()
    many, copies = gaussians[rows], (rows.diff(prepend=rows[:1] - 1) == 0)[:, None]
    many.means.add_(copies * torch.randn(len(many), 3) * many.log_scales.exp().amax(1, keepdim=True))
    many.sh.add_(copies[..., None] * 0.02 * torch.randn(many.sh.shape))
    checkpoint.write(scratch / "nerfstudio_models", opened.engine, opened.state | {"gaussians": vars(many)})
    seconds = {}
    for suffix in FORMATS:
        save_splats(Splats(gaussians[:1000]), scratch / f"warm{suffix}")
        start = time.perf_counter()
        export(scratch, scratch / f"many{suffix}")
        seconds[suffix] = time.perf_counter() - start
        report(f"{suffix}, 1 M Gaussians", seconds[suffix], "s", at_most=_SECONDS.get(suffix))
    start = time.perf_counter()
    splat_transform(scratch / "many.ply", scratch / "theirs.sog")
    report("splat-transform's .sog", theirs := time.perf_counter() - start, "s")
    report("speed-up", theirs / seconds[".sog"], "×", at_least=2)


if __name__ == "__main__":
    tyro.cli(main)
