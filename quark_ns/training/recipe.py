"""How the network is trained."""

import math
from dataclasses import dataclass
from typing import Literal

from ns_common.errors import require_within
from quark_ns.sources.source_views import MAX_VIEWS

STEPS, PAPER_STEPS = 3000, 600_000


@dataclass
class Recipe:
    optimizer: Literal["soap", "adam"] = "soap"
    """SOAP is Adam in the eigenbasis of each layer's gradients. It learns more from a step."""
    learning_rate: float = 1e-3
    """After the warm-up. It falls to zero along a cosine."""
    warmup_share: float = 1 / 30
    """The share of the run over which the rate rises."""
    decay_share: float = 0.9
    """The share of the run, at its end, over which the rate falls."""
    batch: int = 2
    """The crops in a step. A CPU works on several at once."""
    crop: int = 192
    """The side of the part of a target that is rendered, in pixels."""
    first_stage_share: float = 0.0
    """The share of the run, at its start, that sees the photos at half size, in crops of half the side."""
    source_pool: int = 9
    """Each crop draws its 8 sources from this many of the best views."""
    procedural_share: float = 0.6
    """The share of the crops that come from generated scenes. On one capture, of those that are not its own."""
    varied: bool = True
    """Mirror, shrink, tint and thin the captures at random. On one capture, for a part of the crops."""
    survey: bool = True
    """On one capture, first find its surfaces from all its photos, and keep them in the run as a guide."""
    whole_network: bool = False
    """On one capture, also train the sweep and the volume of weights that have been trained before."""
    squared_share: float = 0.8
    """The share of the colour loss that is the root of the mean square. The rest is L1."""
    ssim_weight: float = 1.0
    """The weight of 1 - SSIM. The colour loss has a weight of 10."""
    lpips_share: float = 0.0
    """The share of the run, at its end, in which LPIPS joins the loss. It needs a download."""

    def rate_at(self, step: int, steps: int) -> float:
        warm = min(1.0, step / max(1.0, self.warmup_share * steps))
        left = min(1.0, (steps - step + 1) / max(1.0, self.decay_share * steps))
        return self.learning_rate * warm * math.sin(max(0.0, left) * math.pi / 2) ** 2

    def scale_at(self, step: int, steps: int) -> float:
        return 0.5 if step <= self.first_stage_share * steps else 1.0

    def uses_lpips(self, step: int, steps: int) -> bool:
        return step > (1 - self.lpips_share) * steps and self.lpips_share > 0

    def check(self) -> None:
        shares = [name for name in vars(Recipe()) if name.endswith("_share")]
        require_within(self, 0, 1, "learning_rate", *shares)
        require_within(self, 0, math.inf, "ssim_weight")
        require_within(self, 1, 1024, "batch")
        require_within(self, 16, math.inf, "crop")
        require_within(self, MAX_VIEWS, math.inf, "source_pool")


PAPER_RECIPE = Recipe(
    optimizer="adam",
    learning_rate=1.5e-4,
    warmup_share=20_000 / PAPER_STEPS,
    decay_share=0.25,
    batch=16,
    crop=512,
    first_stage_share=250_000 / PAPER_STEPS,
    source_pool=16,
    procedural_share=0.0,
    varied=False,
    squared_share=0.0,
    ssim_weight=0.0,
    lpips_share=1.0,
)
