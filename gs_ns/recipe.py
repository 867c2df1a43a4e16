"""The method's constants, as its authors ran it. Lengths are shares of the capture's extent."""

import math
from dataclasses import dataclass, field
from typing import Literal

from gs_ns.gaussians import MAX_SH_DEGREE
from ns_common.errors import require_within

STEPS = 30_000


@dataclass(frozen=True)
class LearningRates:
    means: float = 1.6e-4
    """At the start, times the extent."""
    means_final: float = 1.6e-6
    """After means-decay-steps, times the extent."""
    means_decay_steps: int = STEPS
    """Steps over which the means' rate falls log-linearly, however long the run is."""
    sh_dc: float = 2.5e-3
    """Of the constant harmonic."""
    sh_rest: float = 1.25e-4
    """Of the higher harmonics."""
    opacities: float = 0.05
    """Of the logit opacities."""
    scales: float = 5e-3
    """Of the log scales."""
    quats: float = 1e-3
    """Of the rotations."""

    def means_at(self, step: int) -> float:
        progress = min(1.0, step / self.means_decay_steps)
        return math.pow(self.means, 1 - progress) * math.pow(self.means_final, progress)


@dataclass
class Recipe:
    """Where splatfacto has the same setting, it has the same name."""

    learning_rates: LearningRates = field(default_factory=LearningRates)
    """Adam's learning rates."""
    ssim_lambda: float = 0.2
    """The weight of 1 - SSIM in the loss. L1 has the rest."""
    background_color: Literal["random", "black", "white"] = "black"
    """What lies behind the Gaussians. Photos with alpha always train on random colours."""
    sh_degree: int = MAX_SH_DEGREE
    """The highest degree of spherical harmonics, 0 to 3."""
    sh_degree_interval: int = 1000
    """Steps between one degree and the next."""
    random_init: bool = False
    """Ignore the capture's points, and seed at random."""
    num_random: int = 100_000
    """Gaussians to seed at random."""
    warmup_length: int = 500
    """Densify only after this step."""
    stop_split_at: int = 15_000
    """Densify, prune and reset opacity only before this step."""
    refine_every: int = 100
    """Steps between densifications."""
    densify_grad_thresh: float = 2e-4
    """Densify where the mean screen-space gradient is at least this."""
    densify_size_thresh: float = 0.01
    """Clone Gaussians up to this share of the extent, and split larger ones."""
    n_split_samples: int = 2
    """Gaussians that a split makes."""
    cull_alpha_thresh: float = 0.005
    """Prune Gaussians less opaque than this."""
    cull_scale_thresh: float = 0.1
    """After the first opacity reset, prune Gaussians larger than this share of the extent."""
    reset_alpha_every: int = 30
    """Densification periods between opacity resets."""
    num_downscales: int = 0
    """Start on photos halved this many times. The paper's text has 2."""
    resolution_schedule: int = 250
    """Steps between doublings of the resolution."""
    move_clones: bool = False
    """Move each clone down its gradient, as the paper's text does."""
    cull_screen_radius: float | None = None
    """After the first opacity reset, prune Gaussians of a larger radius in pixels. The paper's text has 20."""

    @property
    def reset_every(self) -> int:
        return self.reset_alpha_every * self.refine_every

    def check(self) -> None:
        require_within(self, 0, MAX_SH_DEGREE, "sh_degree")
        require_within(self, 0, 1, "ssim_lambda", "cull_alpha_thresh")
        require_within(self, 0, math.inf, "num_downscales")
        periods = "sh_degree_interval", "refine_every", "reset_alpha_every", "resolution_schedule"
        require_within(self, 1, math.inf, "num_random", "n_split_samples", *periods)
        require_within(self.learning_rates, 0, math.inf, *vars(self.learning_rates))
        require_within(self.learning_rates, 1, math.inf, "means_decay_steps")
