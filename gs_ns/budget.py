"""How many Gaussians a run may have."""

import math

import numpy as np
import torch

from gs_ns.recipe import Recipe
from ns_common.capture import Capture
from ns_common.limits import LIMITS
from ns_common.memory import spare_bytes

_BYTES_EACH = 2400
"""At the peak: the parameters, two moments, a gradient, the rasterizer's buffers, and a copy while densifying."""
_PER_PIXEL, _MOST_VIEWS, _LEAST = 0.16, 400, 20_000
_FULL_AT = 0.85
"""The share of the densifying steps after which the budget is spent. The rest replace what is pruned."""


def what_fits(device: torch.device) -> int:
    """How many more the memory holds, to two figures."""
    return min(LIMITS["Gaussians"], int(float(f"{spare_bytes(device) / _BYTES_EACH:.2g}")))


def wanted(capture: Capture, recipe: Recipe) -> int:
    """More photos show more of a scene, but ever more of it twice."""
    if recipe.max_gaussians is not None:
        return recipe.max_gaussians
    pixels = np.mean([camera.width * camera.height for camera in capture.cameras])
    return max(_LEAST, round(_PER_PIXEL * pixels * math.sqrt(min(len(capture.cameras), _MOST_VIEWS))))


def allowed_at(step: int, count: int, capture: Capture, recipe: Recipe) -> int:
    """The count after the densification at this step, memory aside."""
    if recipe.densification == "paper":
        return recipe.max_gaussians or LIMITS["Gaussians"]
    rounds_left = max(1.0, (_FULL_AT * recipe.stop_split_at - step) / recipe.refine_every + 1)
    return round(count + (wanted(capture, recipe) - count) / rounds_left)
