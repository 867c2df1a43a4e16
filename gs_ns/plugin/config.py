"""The flags of quark-gs, which are the recipe's in place of splatfacto's. A stored config.yml names this class."""

from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec

import torch

from gs_ns import budget
from gs_ns.plugin.model import SplatModel
from gs_ns.recipe import LearningRates, PoseRefinement, Recipe
from ns_common.capture import Capture
from ns_common.host.model import EngineModelConfig
from ns_common.host.run.config_file import declare_stored_keys
from ns_common.training import distributed


@dataclass
class SplatModelConfig(Recipe, EngineModelConfig):
    """3D Gaussian Splatting. The defaults are the paper's."""

    _target: type = field(default_factory=lambda: SplatModel)

    def steps_for(self, capture: Capture) -> int:
        self.check()
        return budget.steps_for(capture, self)

    def check_gpu(self) -> None:
        prebuilt = find_spec("gsplat.csrc")
        if prebuilt is None or prebuilt.origin is None:
            super().check_gpu()
        if distributed.world_size() > 1:
            # gsplat empties its build folder, so each machine's first process builds alone, and the others wait.
            if torch.cuda.current_device() == 0:
                import_module("gsplat.cuda._backend")
            distributed.maximum(0)


declare_stored_keys(LearningRates, "means means_final means_decay_steps sh_dc sh_rest opacities scales quats")
declare_stored_keys(PoseRefinement, "mode trans_l2_penalty rot_l2_penalty")
declare_stored_keys(
    SplatModelConfig,
    """
    color_corrected_metrics learning_rates ssim_lambda background_color sh_degree sh_degree_interval batch lazy_adam
    random_init num_random quark_seeds init_splats
    densification warmup_length stop_split_at refine_every densify_grad_thresh use_absgrad densify_size_thresh
    n_split_samples move_clones split_screen_size max_gaussians
    cull_alpha_thresh cull_scale_thresh cull_screen_radius cull_screen_size stop_screen_size_at reset_alpha_every
    schedule_length num_downscales resolution_schedule resolution_levels
    rasterize_mode camera_optimizer use_bilateral_grid grid_shape use_scale_regularization max_gauss_ratio
    depth_loss_mult
    """,
)
