"""Quark's view of a capture as splats: seeds on its surfaces, and a short polish against the photos."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from scipy.spatial import KDTree

from gs_ns import budget
from gs_ns.gaussians import Gaussians
from gs_ns.initialisation import from_quark
from gs_ns.recipe import FAST_RECIPE
from gs_ns.splats import Splats
from gs_ns.training import SplatTraining
from ns_common.camera import centres
from ns_common.capture import Capture
from ns_common.training import Plan

POLISH_STEPS = 600
_VIEWS, _PIXELS, _SHARE_OF_BUDGET = 64, 160_000, 0.96
_WIDEST = 2.5
"""As seen from the nearest camera, in multiples of the usual seed."""


def bake(
    synthesizer: from_quark.Synthesizer, steps: int = POLISH_STEPS, track: Callable[[range], Iterable[int]] = iter
) -> Splats:
    capture, plan = synthesizer.scene.capture, Plan(steps)
    count = round(_SHARE_OF_BUDGET * budget.wanted(capture, FAST_RECIPE))
    seeds = from_quark.on_surfaces(synthesizer, count, _VIEWS, _PIXELS, plan.random(0))
    _shrink_strays(seeds, capture)
    recipe = replace(FAST_RECIPE, refine_every=250, warmup_length=250)
    training = SplatTraining(capture, recipe, plan, synthesizer.scene.device, seeds=seeds)
    for _ in track(range(steps)):
        training.step()
    return training.splats


def _shrink_strays(seeds: Gaussians, capture: Capture) -> None:
    """A seed is as large as its neighbours are far, so a stray one in the air would veil the scene. A full
    run has time to clear it, and needs large seeds where few photos look."""
    distances = torch.from_numpy(KDTree(centres(capture.cameras)).query(seeds.means)[0]).float().log()[:, None]
    seeds.log_scales.clamp_(max=distances + (seeds.log_scales - distances).median() + math.log(_WIDEST))
