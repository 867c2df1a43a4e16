"""The settings of a splat run: the paper's by default, and a fast preset. Their docstrings are the flags' help.

A stored config.yml names these classes and their fields.
"""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gs_ns.gaussians import MAX_SH_DEGREE
from ns_common.errors import UserError, require_within
from ns_common.limits import LIMITS
from ns_common.rendering import BLACK, WHITE, Colour

STEPS = 30_000
"""The length of the paper's full run."""
FAST_STEPS = 2000
"""The length of the shortest fast run, which the fast preset's schedule is written for. A larger budget gets more."""


@dataclass(frozen=True)
class LearningRates:
    """Adam's learning rates. The defaults are those of the authors' code."""

    means: float = 1.6e-4
    """The learning rate of the Gaussians' positions at the first step, as a share of the scene's extent."""
    means_final: float = 1.6e-6
    """The learning rate of the positions after means-decay-steps, as a share of the scene's extent."""
    means_decay_steps: int = STEPS
    """The number of steps over which the positions' learning rate decays exponentially."""
    sh_dc: float = 2.5e-3
    """The learning rate of the base colours, which are the constant spherical harmonic."""
    sh_rest: float = 1.25e-4
    """The learning rate of the higher spherical harmonics, which make colour depend on the view."""
    opacities: float = 0.05
    """The learning rate of the opacities' logits."""
    scales: float = 5e-3
    """The learning rate of the scales' logarithms."""
    quats: float = 1e-3
    """The learning rate of the rotations' quaternions."""

    def means_at(self, step: int) -> float:
        """The positions' learning rate at a step, in extents."""
        progress = min(1.0, step / self.means_decay_steps)
        return math.pow(self.means, 1 - progress) * math.pow(self.means_final, progress)


@dataclass(frozen=True)
class PoseRefinement:
    """The refinement of the training poses, with the names of nerfstudio's camera optimizer."""

    mode: Literal["off", "SO3xR3", "SE3"] = "off"
    """Whether to refine the training poses. SO3xR3 and SE3 both turn it on, and do the same thing here."""
    trans_l2_penalty: float = 1e-2
    """The weight of the penalty on the length of each camera's translation."""
    rot_l2_penalty: float = 1e-3
    """The weight of the penalty on the angle of each camera's rotation."""


@dataclass
class Recipe:
    """How splats are fitted. A setting that splatfacto also has goes by the same name."""

    learning_rates: LearningRates = field(default_factory=LearningRates)
    """Adam's learning rate for each kind of parameter."""
    ssim_lambda: float = 0.2
    """The weight of 1 - SSIM in the loss. The L1 error has the rest of the weight."""
    background_color: Literal["random", "black", "white"] = "black"
    """The colour behind the Gaussians. Photos with an alpha channel always train on random colours."""
    sh_degree: int = MAX_SH_DEGREE
    """The highest degree of the spherical harmonics, from 0 to 3. At 0, colour does not depend on the view."""
    sh_degree_interval: int = 1000
    """Training starts at degree 0, and adds a degree each time this many steps have passed."""
    random_init: bool = False
    """Whether to ignore the capture's sparse points and start from random Gaussians."""
    num_random: int = 100_000
    """The number of Gaussians to start from, with random-init or if the capture has no points."""
    warmup_length: int = 500
    """Densification starts after this step."""
    stop_split_at: int = 15_000
    """Densification, pruning and opacity resets stop at this step."""
    refine_every: int = 100
    """The number of steps from one densification to the next."""
    densify_grad_thresh: float = 2e-4
    """A Gaussian is cloned or split if its mean screen-space gradient is at least this large."""
    use_absgrad: bool = False
    """Whether that gradient sums each pixel's absolute value. It then needs a higher threshold, such as 8e-4."""
    densify_size_thresh: float = 0.01
    """A Gaussian that is densified is split if it is larger than this share of the extent, and cloned otherwise."""
    n_split_samples: int = 2
    """The number of Gaussians that a split makes of one."""
    cull_alpha_thresh: float = 0.005
    """Gaussians whose opacity is below this are pruned."""
    cull_scale_thresh: float = 0.1
    """After the first opacity reset, Gaussians larger than this share of the extent are pruned. Far from the cameras,
    three times a Gaussian's RMS distance from them takes the extent's place, so that backgrounds survive."""
    reset_alpha_every: int = 30
    """Opacities are reset each time this many periods of refine-every steps have passed."""
    num_downscales: int = 0
    """Training starts on photos whose sides are halved this many times. The paper's text has 2."""
    resolution_schedule: int = 250
    """The number of steps after which those photos double in size."""
    move_clones: bool = False
    """Whether to move each clone down its parent's gradient, as the paper's text does but its code does not."""
    cull_screen_radius: float | None = None
    """After the first opacity reset, Gaussians with a larger radius in pixels are pruned. The paper's text has 20."""
    cull_screen_size: float | None = None
    """From the first opacity reset until stop-screen-size-at, Gaussians are pruned if their radius on screen is more
    than this share of the photo's longer side. splatfacto has 0.15."""
    split_screen_size: float | None = None
    """Until stop-screen-size-at, Gaussians are split if their radius on screen is more than this share of the photo's
    longer side. splatfacto has 0.05."""
    stop_screen_size_at: int = 4000
    """The step at which cull-screen-size and split-screen-size stop applying."""

    max_gaussians: int | None = None
    """The most Gaussians that the scene may grow to. By default it is what fits in memory or, with budget
    densification, a number that suits the capture."""
    densification: Literal["paper", "budget"] = "paper"
    """How the scene grows. With paper, every Gaussian above the gradient threshold is cloned or split. With budget,
    the count rises evenly to max-gaussians, and those with the largest gradients split along their longest axis."""
    schedule_length: int | None = None
    """If this is given, the settings that count steps are meant for a run of this length, and they are scaled to fit
    --max-num-iterations."""
    resolution_levels: int = 1
    """The number of stages in which the photos grow from one size to twice that size."""
    lazy_adam: bool = False
    """Whether each step updates only the Gaussians that its view drew, which is faster."""
    quark_seeds: float = 0.0
    """The share of the budget that starts on the surfaces in Quark's depth maps, beside the capture's points."""
    init_splats: Path | None = None
    """A splat file to start from. It may be in the capture's coordinates, or as a run of this capture exported it."""
    batch: int | None = None
    """The number of views in each step, over all processes. By default each process draws one."""

    rasterize_mode: Literal["classic", "antialiased"] = "classic"
    """How splats are drawn. Antialiased ones look right at other resolutions, but too opaque in viewers that lack
    this mode."""
    camera_optimizer: PoseRefinement = field(default_factory=PoseRefinement)
    """Whether and how to refine the poses of the training photos."""
    use_bilateral_grid: bool = False
    """Whether to learn each training photo's exposure and white balance, so that the Gaussians need not."""
    grid_shape: tuple[int, int, int] = (16, 16, 8)
    """The number of the bilateral grid's cells across the photo, down it, and in brightness."""
    use_scale_regularization: bool = False
    """Whether to penalise long, thin Gaussians."""
    max_gauss_ratio: float = 10.0
    """That penalty applies where a Gaussian's longest axis is more than this many times its shortest."""
    depth_loss_mult: float = 0.0
    """The weight in the loss of the relative error against the capture's depth images. Try 0.2 if it has them."""

    @property
    def reset_every(self) -> int:
        """The number of steps from one opacity reset to the next."""
        return self.reset_alpha_every * self.refine_every

    @property
    def background(self) -> Colour:
        """The colour that a run is shown and scored on."""
        return WHITE if self.background_color == "white" else BLACK

    def scale_at(self, step: int) -> float:
        """The factor on the photos' sides at a step."""
        levels = self.resolution_levels
        return 0.5 ** max(0, self.num_downscales - step * levels // self.resolution_schedule / levels)

    def for_run(self, steps: int) -> "Recipe":
        """The recipe with its schedule scaled to a run of this length, if it has a `schedule_length`."""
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
        """Raises a UserError that names the first setting out of its range."""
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
"""The settings of quark-gs-fast."""
