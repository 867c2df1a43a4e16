"""How many Gaussians a run may have, and how many steps they need."""

from functools import lru_cache

import numpy as np
import torch

from gs_ns.recipe import FAST_STEPS, Recipe
from ns_common.capture import Capture
from ns_common.limits import LIMITS
from ns_common.native.memory import spare_bytes

_BYTES_EACH = 2400
"""At the peak: the parameters, two moments, a gradient, the rasterizer's buffers, and a copy while densifying."""
_PER_PIXEL, _LEAST = 0.047, 20_000
_MOST = 1_500_000
"""So many, and a full cache of photos, come to under 8 GB."""
_SAMPLED = 16
_GAUSSIANS_A_STEP, _MOST_STEPS = 160, 6000
_FULL_AT = 0.85
"""The share of the densifying steps after which the budget is spent. The rest replace what is pruned."""


def what_fits(device: torch.device) -> int:
    """How many more the memory holds, to two figures."""
    return min(LIMITS["Gaussians"], int(float(f"{spare_bytes(device) / _BYTES_EACH:.2g}")))


@lru_cache(1)
def _suited(capture: Capture) -> int:
    """More photos show more of a scene, but ever more of it twice. Plain photos need fewer."""
    count, details = len(capture.cameras), []
    for view in range(0, count, 1 + count // _SAMPLED):
        pixels = capture.photos[view].pixels[..., :3].numpy().astype(np.float32).mean(2)
        details.append(pixels.size * (np.abs(np.diff(pixels)).sum() / pixels.size) ** 0.75)
    return round(np.clip(_PER_PIXEL * np.mean(details) * np.cbrt(count), _LEAST, _MOST))


def wanted(capture: Capture, recipe: Recipe) -> int:
    return recipe.max_gaussians or _suited(capture)


def steps_for(capture: Capture, recipe: Recipe) -> int:
    """To the nearest hundred."""
    return int(np.clip(round(wanted(capture, recipe) / _GAUSSIANS_A_STEP, -2), FAST_STEPS, _MOST_STEPS))


def allowed_at(step: int, count: int, capture: Capture, recipe: Recipe) -> int:
    """The count after the densification at this step, memory aside."""
    if recipe.densification == "paper":
        return recipe.max_gaussians or LIMITS["Gaussians"]
    rounds_left = max(1.0, (_FULL_AT * recipe.stop_split_at - step) / recipe.refine_every + 1)
    return round(count + (wanted(capture, recipe) - count) / rounds_left)
