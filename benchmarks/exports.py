"""`quark export` of a splat run: each format's size, quality and speed."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.figures import report, score_splats
from gs_ns.formats import FORMATS, load_splats, save_splats
from gs_ns.splats import Splats
from gs_ns.training.state import RunState, trained_splats
from ns_common.training import checkpoint
from quark_cli.export import export
from quark_cli.runs import Run
from tests.support.commands import evaluate, run
from tests.support.node_tools import gltf_errors, splat_transform

_MOST_SECONDS = {".ply": 2, ".spz": 5}
"""The targets for writing a million Gaussians."""


def export_quality(run_folder: Path) -> None:
    """Each format's size, and the PSNR that it loses once splat-transform has read it back.

    Args:
        run_folder: A splat run.
    """
    opened = Run.open(run_folder)
    held_out, own = opened.pipeline(None).datamanager.eval_dataset.capture, trained_splats(opened.state)
    expected = dict.fromkeys(FORMATS, evaluate(opened.folder / "config.yml")["psnr"])
    expected[".splat"] = score_splats(replace(own, gaussians=own.gaussians.with_sh_degree(0)), held_out)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for suffix in sorted(FORMATS, key=lambda suffix: suffix != ".ply"):
            run("quark", "export", opened.folder, path := scratch / f"a{suffix}")
            splat_transform(path, scratch / "back.ply")
            # It rotates a .glb to the axes of a PLY, and leaves every other format's numbers as they are.
            back = load_splats(scratch / "back.ply").moved(FORMATS[".ply" if suffix == ".glb" else suffix].axes.T)
            lost = expected[suffix] - score_splats(replace(own, gaussians=back.gaussians), held_out)
            report(f"{suffix}, lost", lost, "dB", at_most=0.5)
            smaller = (scratch / "a.ply").stat().st_size / path.stat().st_size
            report(f"{suffix}, smaller than the PLY", smaller, "×", at_least=8 if suffix in (".spz", ".sog") else None)
        report("errors from the glTF validator", len(gltf_errors(scratch / "a.glb")), "", at_most=0)


def export_speed(run_folder: Path, count: int = 1_000_000) -> None:
    """The time from a checkpoint to each format, once imports and kernels are loaded, and splat-transform's for a SOG.

    Args:
        run_folder: A splat run.
        count: The number of Gaussians. They are the run's own and, if it has fewer, jittered copies of them.
    """
    opened = Run.open(run_folder)
    state = RunState.unpack(opened.state, torch.device("cpu"))
    gaussians = state.trainable.gaussians
    rows = torch.from_numpy(np.linspace(0, len(gaussians) - 1, count).round()).long()
    many, copies = gaussians[rows], (rows.diff(prepend=rows[:1] - 1) == 0)[:, None]
    many.means.add_(copies * torch.randn(len(many), 3) * many.log_scales.exp().amax(1, keepdim=True))
    many.sh.add_(copies[..., None] * 0.02 * torch.randn(many.sh.shape))
    state = replace(state, trainable=replace(state.trainable, gaussians=many))  # An export reads no moments.
    with tempfile.TemporaryDirectory() as folder:
        scratch, seconds = Path(folder), {}
        checkpoint.write(scratch / checkpoint.FOLDER, opened.engine, state.pack(), opened.record)
        for suffix in FORMATS:
            save_splats(Splats(gaussians[:1000]), scratch / f"warm{suffix}")
            start = time.perf_counter()
            export(scratch, scratch / f"many{suffix}")
            seconds[suffix] = time.perf_counter() - start
            report(f"{suffix}, {count:,} Gaussians", seconds[suffix], "s", at_most=_MOST_SECONDS.get(suffix))
        start = time.perf_counter()
        splat_transform(scratch / "many.ply", scratch / "theirs.sog")
        report("splat-transform's .sog", theirs := time.perf_counter() - start, "s")
        report("speed-up", theirs / seconds[".sog"], "×", at_least=2)


BENCHMARKS = (export_quality, export_speed)
