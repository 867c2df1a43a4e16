"""Times beside their targets, which are for an H100. A miss is printed, and fails nothing."""

from functools import partial

import torch

from benchmarks.figures import median_seconds, report
from quark_ns.network.presets import PresetName
from tests.support.gpu import workloads

_FULL_HD = 1920, 1080
"""The width and height of a frame, in pixels."""
_TRAINING_SIZE = 1296, 840
"""The width and height of the photos in a splat step, which are about those of Mip-NeRF 360's garden."""
_REPEATS = 20
"""The calls in one timing, over which the wait for the GPU is spread."""


def compositor(device: torch.device) -> None:
    seconds = median_seconds(workloads.compositor(device, _FULL_HD, _REPEATS), 5)
    report("the compositor", 1000 * seconds / _REPEATS, "ms", at_most=0.3)


def paper(device: torch.device) -> None:
    _frame("paper", device, target_ms=8)


def paper_plus(device: torch.device) -> None:
    _frame("paper-plus", device, target_ms=23)


def _frame(name: PresetName, device: torch.device, target_ms: float) -> None:
    frames = workloads.QuarkFrames(name, device, _FULL_HD)
    seconds = partial(median_seconds, repeats=_REPEATS, warmups=4)  # A graph is captured in the warm-up.
    report(f"{name}, a frame", 1000 * seconds(frames.draw), "ms", at_most=target_ms)
    report("with the encoder", 1000 * seconds(frames.encode_and_draw), "ms")
    report("with the selection of sources", 1000 * seconds(frames.select_and_draw), "ms")


def splat_step(device: torch.device) -> None:
    ours, theirs = (median_seconds(one, 3) for one in workloads.splat_steps(device, _TRAINING_SIZE, 10**6, _REPEATS))
    report("our step at 1 M Gaussians", 1000 * ours / _REPEATS, "ms")
    report("splatfacto's recipe", 1000 * theirs / _REPEATS, "ms")
    report("speed-up", theirs / ours, "×", at_least=2)


def splat_frame(device: torch.device) -> None:
    seconds = median_seconds(workloads.splat_frame(device, _FULL_HD, 3 * 10**6), _REPEATS)
    report("3 M Gaussians at 1080p", 1 / seconds, "fps", at_least=400)
