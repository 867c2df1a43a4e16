"""Baking Quark's view of a capture into splats: Gaussians are initialised on its surfaces, then briefly trained."""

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
"""Training steps after the initialisation. Few are needed, since the Gaussians start on the surfaces."""
_MOST_VIEWS = 64
"""Photos at which Quark draws a depth map, which bounds the time that a large capture takes."""
_MOST_PIXELS = 160_000
"""In each depth map. Together they then offer far more points than there are Gaussians."""
_SHARE_OF_BUDGET = 0.96
"""The share of quark-gs-fast's budget of Gaussians that is placed at once. The rest is left for densification."""
_REFINE_EVERY = 250
"""Steps between densifications, and before the first. The scene starts nearly complete, and needs few."""
_LARGEST_APPARENT_SIZE = 2.5
"""Of an initial Gaussian as seen from the nearest camera, in multiples of the median one's."""


def bake(
    synthesizer: from_quark.Synthesizer, steps: int = POLISH_STEPS, track: Callable[[range], Iterable[int]] = iter
) -> Splats:
    """Initialises Gaussians on Quark's depth maps, and trains them for `steps` steps. `track` may show progress."""
    capture, plan = synthesizer.scene.capture, Plan(steps)
    count = round(_SHARE_OF_BUDGET * budget.wanted(capture, FAST_RECIPE))
    seeds = from_quark.on_surfaces(synthesizer, count, _MOST_VIEWS, _MOST_PIXELS, plan.random(0))
    _shrink_outliers(seeds, capture)
    recipe = replace(FAST_RECIPE, refine_every=_REFINE_EVERY, warmup_length=_REFINE_EVERY)
    training = SplatTraining(capture, recipe, plan, synthesizer.scene.device, seeds=seeds)
    for _ in track(range(steps)):
        training.step()
    return training.splats


def _shrink_outliers(seeds: Gaussians, capture: Capture) -> None:
    """Caps each Gaussian's apparent size, in place.

    An initial Gaussian is as large as its neighbours are far, so an outlier in the air would veil the scene. A full
    training run does without this: it has time to prune outliers, and needs large Gaussians where few photos look.
    """
    distances = torch.from_numpy(KDTree(centres(capture.cameras)).query(seeds.means)[0]).float().log()[:, None]
    seeds.log_scales.clamp_(max=distances + (seeds.log_scales - distances).median() + math.log(_LARGEST_APPARENT_SIZE))
