"""How many Gaussians a run may have, and how many steps they need."""

from functools import lru_cache

import numpy as np
import torch

from gs_ns.recipe import FAST_STEPS, Recipe
from ns_common.capture import Capture
from ns_common.limits import LIMITS
from ns_common.native.memory import spare_bytes

_BYTES_EACH = 2400
"""A Gaussian's peak memory: parameters, two moments, a gradient, raster buffers, and a copy while densifying."""
_PER_PIXEL = 0.047
"""The budget for each pixel of a photo, before detail and the number of photos scale it. It was fitted to captures."""
_MIN_BUDGET = 20_000
"""The smallest budget, in Gaussians. Fewer would save no noticeable time."""
_MAX_BUDGET = 1_500_000
"""The largest budget, in Gaussians. So many, with a full cache of photos, come to under 8 GB."""
_SAMPLED_PHOTOS = 16
"""The most photos whose detail is measured, since the first step waits for that."""
_GAUSSIANS_PER_STEP = 160
"""A fast run has one step for each so many Gaussians of its budget."""
_MAX_STEPS = 6000
"""The longest that a fast run gets by default, so that it stays fast."""
_FULL_AT = 0.85
"""The share of the densifying steps after which the budget is spent. The rest replace what is pruned."""


def what_fits(device: torch.device) -> int:
    """How many more Gaussians the device's memory holds, to two significant figures."""
    return min(LIMITS["Gaussians"], int(float(f"{spare_bytes(device) / _BYTES_EACH:.2g}")))


@lru_cache(1)
def _default_budget(capture: Capture) -> int:
    """The budget that suits a capture. It grows with the photos' pixels and their detail.

    It grows only with the cube root of their number, because more photos mostly show the same surfaces again.
    """
    count, details = len(capture.cameras), []
    for view in range(0, count, 1 + count // _SAMPLED_PHOTOS):
        pixels = capture.photos[view].pixels[..., :3].numpy().astype(np.float32).mean(2)
        details.append(pixels.size * (np.abs(np.diff(pixels)).sum() / pixels.size) ** 0.75)
    return round(np.clip(_PER_PIXEL * np.mean(details) * np.cbrt(count), _MIN_BUDGET, _MAX_BUDGET))


def wanted(capture: Capture, recipe: Recipe) -> int:
    """The budget: the number of Gaussians that a fast run grows to."""
    return recipe.max_gaussians or _default_budget(capture)


def steps_for(capture: Capture, recipe: Recipe) -> int:
    """The default length of a fast run, to the nearest hundred steps."""
    return int(np.clip(round(wanted(capture, recipe) / _GAUSSIANS_PER_STEP, -2), FAST_STEPS, _MAX_STEPS))


def allowed_at(step: int, count: int, capture: Capture, recipe: Recipe) -> int:
    """How many Gaussians the densification at this step may leave, memory aside. A budget is reached evenly."""
    if recipe.densification == "paper":
        return recipe.max_gaussians or LIMITS["Gaussians"]
    rounds_left = max(1.0, (_FULL_AT * recipe.stop_split_at - step) / recipe.refine_every + 1)
    return round(count + (wanted(capture, recipe) - count) / rounds_left)
