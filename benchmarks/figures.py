"""Timing and scoring things, and printing figures beside their targets. It needs no nerfstudio."""

import statistics
import time
from collections.abc import Callable

import torch

from gs_ns.splats import Splats
from ns_common.capture import Capture
from ns_common.image.evaluation import mean_psnr


def median_seconds(function: Callable[[], object], repeats: int, warmups: int = 1) -> float:
    times = []
    for _ in range(warmups + repeats):
        start = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warmups:])


def report(what: str, value: float, unit: str, at_least: float | None = None, at_most: float | None = None) -> None:
    verdict = ""
    if at_least is not None:
        verdict = f"  (target: at least {at_least:g}, {'met' if value >= at_least else 'MISSED'})"
    if at_most is not None:
        verdict = f"  (target: at most {at_most:g}, {'met' if value <= at_most else 'MISSED'})"
    print(f"{what}: {value:.{3 if abs(value) < 1 else 2}f} {unit}{verdict}", flush=True)


def score_splats(splats: Splats, held_out: Capture) -> float:
    return mean_psnr(splats.render, held_out)
