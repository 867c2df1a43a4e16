"""The settings of training. Their docstrings are the help of `ns-train`'s flags."""

import math
from dataclasses import dataclass
from typing import Literal

from ns_common.errors import require_within
from quark_ns.cuda.structs import MAX_VIEWS

STEPS = 3000
"""The length of a quark-ldm run. It fine-tunes in about ten minutes on two cores."""
PAPER_STEPS = 600_000
"""The length of the paper's training."""


@dataclass
class Recipe:
    """How the network is trained."""

    optimizer: Literal["soap", "adam"] = "soap"
    """AdamW, or SOAP, which is Adam in the eigenbasis of each layer's gradients and needs fewer steps."""
    learning_rate: float = 1e-3
    """The peak learning rate, which is reached after the warm-up and decays to zero along a cosine."""
    warmup_share: float = 1 / 30
    """The share of the run over which the learning rate warms up."""
    decay_share: float = 0.9
    """The share of the run, at its end, over which the learning rate decays."""
    batch: int = 2
    """The number of crops in a step. A CPU works on several at once."""
    crop: int = 192
    """The side of a training crop, in pixels."""
    first_stage_share: float = 0.0
    """The share of the run, at its start, that trains on photos of half the size, in crops of half the side."""
    source_pool: int = 9
    """Each crop draws its 8 sources from this many of the best views."""
    procedural_share: float = 0.6
    """The share of the crops that come from generated scenes. In fine-tuning, this is a share of the crops that
    do not come from the capture as it is."""
    varied: bool = True
    """Augment the captures: mirror them, shrink them, jitter their colours and drop photos. In fine-tuning, this
    applies to a part of the crops."""
    survey: bool = True
    """In fine-tuning, first estimate a depth map at each photo. The run keeps their geometrically consistent points,
    which guide the network as sparse points do."""
    whole_network: bool = False
    """In fine-tuning, train every parameter. Otherwise pretrained weights keep their encoder, plane sweep and
    Update & Fuse steps frozen."""
    squared_share: float = 0.8
    """The share of the colour loss that is the root-mean-square error. The rest is L1."""
    ssim_weight: float = 1.0
    """The weight of 1 - SSIM. The colour loss has a weight of 10."""
    lpips_share: float = 0.0
    """The share of the run, at its end, in which LPIPS joins the loss. It needs a download."""

    def rate_at(self, step: int, steps: int) -> float:
        """The learning rate at this step of `steps`, counted from 1."""
        warm = min(1.0, step / max(1.0, self.warmup_share * steps))
        left = min(1.0, (steps - step + 1) / max(1.0, self.decay_share * steps))
        return self.learning_rate * warm * math.sin(max(0.0, left) * math.pi / 2) ** 2

    def scale_at(self, step: int, steps: int) -> float:
        """The factor by which photos and crops are resized at this step."""
        return 0.5 if step <= self.first_stage_share * steps else 1.0

    def uses_lpips(self, step: int, steps: int) -> bool:
        return step > (1 - self.lpips_share) * steps and self.lpips_share > 0

    def check(self) -> None:
        """Refuses settings that are out of range."""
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
"""The paper's training, for the presets of its size."""
