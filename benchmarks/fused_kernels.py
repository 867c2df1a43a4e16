"""Fused attention and render-to-inputs on the host beside their PyTorch twins, at quark-ldm-paper's sizes for 1080p."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from benchmarks.figures import median_seconds, report
from quark_ns.cuda import kernels
from quark_ns.network.attention import Updates
from quark_ns.network.presets import PRESETS
from quark_ns.network.reprojection import render_to_views_in_torch
from quark_ns.rendering.ldm import positions
from tests.support.scenes import eight_sources

STEPS = [((24, 72, 128), (72, 120), 4, 3), ((12, 144, 256), (144, 240), 2, 2), ((6, 288, 512), (288, 480), 1, 2)]
"""The volume, the features, the heads, and the attention blocks, which the twin serves from one back-projection."""


def main() -> None:
    warps = torch.tensor(eight_sources(PRESETS["paper"], 480, 270, torch.device("cpu"))[1].warps).float()
    for volume, features, heads, blocks in STEPS:
        layers, name = positions(torch.randn(volume) / 4), "×".join(map(str, volume))
        queries = torch.randn(*volume, heads, kernels.CHANNELS)
        updates = Updates(torch.randn(8, *features, kernels.CHANNELS), warps, layers, torch.zeros(8))
        both = (partial(_attend, hear, updates, queries, blocks) for hear in (Updates.heard, Updates.heard_in_torch))
        _compare(f"attention, {name}", *both)
        given = torch.rand(*volume, kernels.CHANNELS), torch.rand(volume), layers, warps, features
        _compare(
            f"render-to-inputs, {name}",
            *(partial(f, *given) for f in (kernels.render_to_views, render_to_views_in_torch)),
        )


def _attend(hear: Callable[..., object], updates: Updates, queries: torch.Tensor, blocks: int) -> None:
    updates = replace(updates)
    for _ in range(blocks):
        hear(updates, queries)


def _compare(what: str, ours: Callable[[], object], twin: Callable[[], object]) -> None:
    fused, plain = median_seconds(ours, 3), median_seconds(twin, 1)
    report(f"{what}: {1000 * fused:.0f} ms against {1000 * plain:.0f}", plain / fused, "×", at_least=2)
    fused, plain = _peak_bytes(ours), _peak_bytes(twin)
    report(f"{what}: {fused / 1e6:.0f} MB against {plain / 1e6:.0f}", fused / plain, "of the memory", at_most=0.5)


def _peak_bytes(function: Callable[[], object]) -> int:
    """Of the tensors that it allocates, its result included."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function()
    events = sorted(
        (event.start_ns(), event.nbytes()) for event in profile.kineto_results.events() if event.name() == "[memory]"
    )
    return int(torch.tensor([size for _, size in events]).cumsum(0).max())


if __name__ == "__main__":
    main()
