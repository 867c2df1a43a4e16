"""Quark's view of a capture as splats: seeds on its surfaces, and a short polish against the photos."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from gs_ns import budget, from_quark
from gs_ns.recipe import FAST_RECIPE
from gs_ns.splats import Splats
from gs_ns.training import SplatTraining
from ns_common.training import Plan

POLISH_STEPS = 600
_VIEWS, _PIXELS, _SHARE_OF_BUDGET = 64, 160_000, 0.8


def bake(
    synthesizer: from_quark.Synthesizer, steps: int = POLISH_STEPS, track: Callable[[range], Iterable[int]] = iter
) -> Splats:
    capture, plan = synthesizer.scene.capture, Plan(steps)
    count = round(_SHARE_OF_BUDGET * budget.wanted(capture, FAST_RECIPE))
    seeds = from_quark.on_surfaces(synthesizer, count, _VIEWS, _PIXELS, plan.random(0))
    recipe = replace(FAST_RECIPE, refine_every=500, warmup_length=500)
    training = SplatTraining(capture, recipe, plan, synthesizer.scene.device, seeds=seeds)
    for _ in track(range(steps)):
        training.step()
    return Splats(training.gaussians, near=training.options.near)
