"""How splats are fitted: as the paper's authors did it, or fast. Lengths are shares of the capture's extent."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gs_ns.gaussians import MAX_SH_DEGREE
from ns_common.errors import UserError, require_within
from ns_common.limits import LIMITS
from ns_common.rendering import BLACK, WHITE, Colour

STEPS, FAST_STEPS = 30_000, 2000
"""A fast run's length follows its budget. This is the shortest."""


@dataclass(frozen=True)
class LearningRates:
    means: float = 1.6e-4
    """At the start, times the extent."""
    means_final: float = 1.6e-6
    """After means-decay-steps, times the extent."""
    means_decay_steps: int = STEPS
    """Steps over which the means' rate falls log-linearly."""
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


@dataclass(frozen=True)
class PoseRefinement:
    mode: Literal["off", "SO3xR3", "SE3"] = "off"
    """Whether to refine the training poses. For small corrections the two kinds are the same."""
    trans_l2_penalty: float = 1e-2
    """On the length of each shift."""
    rot_l2_penalty: float = 1e-3
    """On the angle of each turn."""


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
    use_absgrad: bool = False
    """Sum the sizes of the pixels' shares of that gradient. It then needs a higher threshold, such as 8e-4."""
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
    cull_screen_size: float | None = None
    """The same as a share of the photo's longer side, until stop-screen-size-at. splatfacto has 0.15."""
    split_screen_size: float | None = None
    """Split Gaussians whose radius is more than this share of that side, until then. splatfacto has 0.05."""
    stop_screen_size_at: int = 4000
    """The step at which those two end."""

    max_gaussians: int | None = None
    """Densify up to this many. By default, what fits in memory; on a budget, also what suits the capture."""
    densification: Literal["paper", "budget"] = "paper"
    """On a budget, the count follows a ramp, and those with the largest gradients split along their longest axis."""
    schedule_length: int | None = None
    """If given, settings in steps are for a run of this length, and scale with --max-num-iterations."""
    resolution_levels: int = 1
    """The sizes that each doubling of the resolution passes through."""
    lazy_adam: bool = False
    """Step only the Gaussians that the view drew."""
    quark_seeds: float = 0.0
    """The share of the budget to seed on the surfaces that Quark finds, beside the capture's points."""
    init_splats: Path | None = None
    """Start from this splat file, which is in the capture's coordinates or as a run of this capture exported it."""
    batch: int | None = None
    """The views in a step, over all processes. By default, one for each."""

    rasterize_mode: Literal["classic", "antialiased"] = "classic"
    """Antialiased splats look right at other resolutions, but too bold in viewers that lack the mode."""
    camera_optimizer: PoseRefinement = field(default_factory=PoseRefinement)
    """Refinement of the training poses."""
    use_bilateral_grid: bool = False
    """Learn each training photo's exposure and white balance, so that the Gaussians need not."""
    grid_shape: tuple[int, int, int] = (16, 16, 8)
    """That grid's cells across, down, and in brightness."""
    use_scale_regularization: bool = False
    """Penalise long, thin Gaussians."""
    max_gauss_ratio: float = 10.0
    """The ratio of the longest axis to the shortest at which that penalty starts."""
    depth_loss_mult: float = 0.0
    """The weight of the relative error against the capture's depth images. Try 0.2."""

    @property
    def reset_every(self) -> int:
        return self.reset_alpha_every * self.refine_every

    @property
    def background(self) -> Colour:
        """The colour that a run is shown and scored on."""
        return WHITE if self.background_color == "white" else BLACK

    def scale_at(self, step: int) -> float:
        """Of the photos."""
        levels = self.resolution_levels
        return 0.5 ** max(0, self.num_downscales - step * levels // self.resolution_schedule / levels)

    def for_run(self, steps: int) -> "Recipe":
        """With the schedule scaled to a run of this length, if it scales."""
        length = self.schedule_length
        if length is None:
            return self

        def scaled(value: int, least: int = 1) -> int:
            return max(round(value * steps / length), min(value, least))

        return replace(
            self,
            learning_rates=replace(
                self.learning_rates, means_decay_steps=scaled(self.learning_rates.means_decay_steps)
            ),
            sh_degree_interval=scaled(self.sh_degree_interval),
            warmup_length=scaled(self.warmup_length),
            stop_split_at=scaled(self.stop_split_at),
            stop_screen_size_at=scaled(self.stop_screen_size_at),
            refine_every=scaled(self.refine_every, least=10),
            resolution_schedule=scaled(self.resolution_schedule),
        )

    def check(self) -> None:
        require_within(self, 0, MAX_SH_DEGREE, "sh_degree")
        require_within(self, 0, 1, "ssim_lambda", "cull_alpha_thresh", "quark_seeds")
        require_within(self, 0, math.inf, "num_downscales", "depth_loss_mult")
        require_within(self, 1, LIMITS["Gaussians"], "num_random", "max_gaussians")
        require_within(self, 1, 1024, "batch", "resolution_levels")
        periods = "sh_degree_interval", "refine_every", "reset_alpha_every", "resolution_schedule"
        require_within(self, 1, math.inf, "schedule_length", "max_gauss_ratio", "n_split_samples", *periods)
        require_within(self.learning_rates, 0, math.inf, *vars(self.learning_rates))
        require_within(self.learning_rates, 1, math.inf, "means_decay_steps")
        require_within(self.camera_optimizer, 0, math.inf, "trans_l2_penalty", "rot_l2_penalty")
        if not 2 <= min(self.grid_shape) <= max(self.grid_shape) <= 64:
            raise UserError(f"Each side of grid-shape must be from 2 to 64, not {self.grid_shape}.")


FAST_RECIPE = Recipe(
    learning_rates=LearningRates(
        means=4e-4,
        means_final=8e-6,
        means_decay_steps=FAST_STEPS,
        sh_dc=7e-3,
        sh_rest=1e-3,
        opacities=0.025,
        scales=1.5e-2,
        quats=4e-3,
    ),
    sh_degree_interval=150,
    warmup_length=50,
    stop_split_at=1250,
    refine_every=100,
    cull_alpha_thresh=0.06,
    num_downscales=1,
    resolution_schedule=1000,
    resolution_levels=4,
    densification="budget",
    use_absgrad=True,
    densify_grad_thresh=4e-4,
    schedule_length=FAST_STEPS,
    lazy_adam=True,
    quark_seeds=0.25,
)
