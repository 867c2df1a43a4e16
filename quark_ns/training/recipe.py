"""How the network is trained."""

import math
from dataclasses import dataclass

from ns_common.errors import require_within
from quark_ns.sources import MAX_VIEWS

L1_WEIGHT = 10.0
STEPS, PAPER_STEPS = 2000, 600_000


@dataclass
class Recipe:
    learning_rate: float = 2e-3
    """AdamW's, after the warm-up. It falls to zero along a cosine."""
    warmup_share: float = 1 / 30
    """The share of the run over which the rate rises."""
    decay_share: float = 0.9
    """The share of the run, at its end, over which the rate falls."""
    crop: int = 160
    """The side of the part of a target that a step renders, in pixels."""
    source_pool: int = 9
    """A step draws its 8 sources from this many of the nearest views."""
    lpips_share: float = 0.1
    """The share of the run, at its end, in which LPIPS joins the loss. 0 trains without its download."""

    def rate_at(self, step: int, steps: int) -> float:
        warm = min(1.0, step / max(1.0, self.warmup_share * steps))
        left = min(1.0, (steps - step + 1) / max(1.0, self.decay_share * steps))
        return self.learning_rate * warm * math.sin(max(0.0, left) * math.pi / 2) ** 2

    def uses_lpips(self, step: int, steps: int) -> bool:
        return step > (1 - self.lpips_share) * steps and self.lpips_share > 0

    def check(self) -> None:
        require_within(self, 0, 1, "learning_rate", "warmup_share", "decay_share", "lpips_share")
        require_within(self, 16, math.inf, "crop")
        require_within(self, MAX_VIEWS, math.inf, "source_pool")


PAPER_RECIPE = Recipe(learning_rate=1.5e-4, decay_share=0.25, crop=256, source_pool=16, lpips_share=1.0)
