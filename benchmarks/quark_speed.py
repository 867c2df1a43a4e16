"""The speed of Quark on a CPU: of its commands, of a frame, and of its kernels."""

import runpy
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.figures import median_seconds, report
from ns_common.camera_paths import tour
from quark_cli import commands
from quark_ns.cuda import kernels
from quark_ns.network.attention import Updates
from quark_ns.network.presets import PRESETS
from quark_ns.network.reprojection import render_to_views_in_torch
from quark_ns.rendering.ldm import banded_disparities
from tests.support import quark_reference
from tests.support.commands import evaluate, read_split, run, train
from tests.support.scenes import eight_sources, random_ldm
from tests.support.viewer_client import MOVES_A_SECOND, address_of, connected

_CPU = torch.device("cpu")
_FRAMES = 40
"""The frames over which `quark render` is timed."""
_SECONDS = 12
"""How long the viewer's camera moves."""
_PAPER_STEPS = [((24, 72, 128), (72, 120), 4, 3), ((12, 144, 256), (144, 240), 2, 2), ((6, 288, 512), (288, 480), 1, 2)]
"""Three steps of the paper's table: the volume, the features, the heads, and the number of attention blocks."""


def quark_viewing(data: Path) -> None:
    """`quark render` and `quark view` as users call them: a frame's time and memory, start-up, and the rate in motion.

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
    """Moves a camera through the viewer of `source`, which is a capture or a run's config.yml.

    Returns the seconds to the first picture, then the rate and the widths of the pictures while the camera moves.
    """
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


def quark_untrained(data: list[Path], baseline: Path | None = None) -> None:
    """The time and score of Quark's untrained matching prior, beside those of a plane sweep in PyTorch.

    Args:
        data: Captures in nerfstudio's format.
        baseline: A Python file whose `score(capture)` returns its mean PSNR on every 8th photo, calling its
            `sweep` once for each. Only those calls are timed.
    """
    for capture in data:
        with tempfile.TemporaryDirectory() as scratch:
            scores = evaluate(train("quark-ldm", capture, Path(scratch), 0, "--pipeline.model.weights", "none")[0])
        report(f"{capture.name}, quark-ldm", scores["psnr"], "dB")
        report(f"{capture.name}, quark-ldm", 1000 / scores["fps"], "ms a frame")
        if baseline:
            psnr, seconds = _run_baseline(baseline, capture)
            report(f"{capture.name}, baseline", psnr, "dB")
            report(f"{capture.name}, baseline", 1000 * seconds, "ms a frame")
            report(f"{capture.name}, gain", scores["psnr"] - psnr, "dB", at_least=-1)
            report(f"{capture.name}, speed-up", seconds * scores["fps"], "×", at_least=10)


def _run_baseline(path: Path, capture: Path) -> tuple[float, float]:
    """The baseline's PSNR, and the mean seconds of its sweeps."""
    score, times = runpy.run_path(str(path))["score"], []
    sweep = score.__globals__["sweep"]

    def timed(*arguments: object) -> object:
        start = time.perf_counter()
        image = sweep(*arguments)
        times.append(time.perf_counter() - start)
        return image

    score.__globals__["sweep"] = timed
    return score(capture), sum(times) / len(times)


def quark_compositor() -> None:
    """Quark's native compositor beside the same maths in PyTorch, on 6 layers and 8 views at 1080p."""
    ldm, sources = random_ldm(6, 288, 512, _CPU), eight_sources(PRESETS["paper"], 1920, 1080, _CPU)[1]
    fused = median_seconds(partial(kernels.composite, ldm, sources.packed(), (1080, 1920)), 9)
    plain = median_seconds(partial(quark_reference.composite, ldm, sources), 1)
    report("compositor", 1000 * fused, "ms")
    report("PyTorch", 1000 * plain, "ms")
    report("speed-up", plain / fused, "×", at_least=10)


def quark_fused_kernels() -> None:
    """Quark's fused attention and render-to-inputs beside PyTorch's, in time and memory, at the paper's sizes."""
    warps = torch.tensor(eight_sources(PRESETS["paper"], 480, 270, _CPU)[1].warps[None]).float()
    for volume, features, heads, blocks in _PAPER_STEPS:
        layers, name = banded_disparities(torch.randn(1, *volume) / 4), "×".join(map(str, volume))
        queries = torch.randn(1, *volume, heads, kernels.CHANNELS)
        updates = Updates(torch.randn(1, 8, *features, kernels.CHANNELS), warps, layers, torch.zeros(1, 8))
        both = (partial(_attend, one, updates, queries, blocks) for one in (Updates.attend, Updates.attend_in_torch))
        _compare(f"attention, {name}", *both)
        given = torch.rand(1, *volume, kernels.CHANNELS), torch.rand(1, *volume), layers, warps, features
        fused, plain = (partial(one, *given) for one in (kernels.render_to_views, render_to_views_in_torch))
        _compare(f"render-to-inputs, {name}", fused, plain)


def _attend(attend: Callable[..., object], updates: Updates, queries: torch.Tensor, blocks: int) -> None:
    """All of a step's attention blocks. PyTorch serves them from one back-projection, which a new `Updates` lacks."""
    updates = replace(updates)
    for _ in range(blocks):
        attend(updates, queries)


def _compare(what: str, ours: Callable[[], object], twin: Callable[[], object]) -> None:
    fused, plain = median_seconds(ours, 3), median_seconds(twin, 1)
    report(f"{what}: {1000 * fused:.0f} ms against {1000 * plain:.0f}", plain / fused, "×", at_least=2)
    fused, plain = _peak_bytes(ours), _peak_bytes(twin)
    report(f"{what}: {fused / 1e6:.0f} MB against {plain / 1e6:.0f}", fused / plain, "of the memory", at_most=0.5)


def _peak_bytes(function: Callable[[], object]) -> int:
    """The peak memory of the tensors that the function allocates, its result included."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function()
    events = sorted(
        (event.start_ns(), event.nbytes()) for event in profile.kineto_results.events() if event.name() == "[memory]"
    )
    return int(torch.tensor([size for _, size in events]).cumsum(0).max())


BENCHMARKS = (quark_viewing, quark_untrained, quark_compositor, quark_fused_kernels)
