"""Adaptive density control: when to clone, split, prune and reset, and which Gaussians."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from gs_ns import surgery
from gs_ns.adam import LARGEST_GRADIENT, Trainable
from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import Gradients
from gs_ns.recipe import Recipe
from ns_common.camera import Camera
from ns_common.cpu.workspace import Workspace

RESET_OPACITY = 0.01
_RECOVERY_STEPS = 500
_SHRINK_PER_SAMPLE = 0.8


@dataclass(frozen=True)
class Statistics:
    """What the views since the last densification said of each Gaussian."""

    gradient: Float[Tensor, " n"]
    """The sum of the norms of the projected mean's gradient, in units of half the image."""
    views: Float[Tensor, " n"]
    radius: Float[Tensor, " n"]
    """The largest on screen."""

    @staticmethod
    def empty(gaussians: Gaussians) -> Statistics:
        return Statistics(*(torch.zeros_like(gaussians.logit_opacities) for _ in range(3)))

    def add(self, gradients: Gradients, camera: Camera) -> None:
        x, y = gradients.screen.unbind(1)
        norm = torch.hypot(x * (camera.width / 2), y * (camera.height / 2))
        self.gradient.index_add_(0, gradients.rows, norm.where(norm < LARGEST_GRADIENT, 0))
        self.views.index_add_(0, gradients.rows, gradients.radii.sign())
        self.radius.scatter_reduce_(0, gradients.rows, gradients.radii, "amax")


def densifies_at(step: int, last_step: int, recipe: Recipe) -> bool:
    """Never at the last step, which would save new Gaussians untrained."""
    return recipe.warmup_length < step < min(recipe.stop_split_at, last_step) and step % recipe.refine_every == 0


def resets_at(step: int, last_step: int, recipe: Recipe) -> bool:
    """Never near the end, which would save a transparent scene."""
    return step < recipe.stop_split_at and step <= last_step - _RECOVERY_STEPS and step % recipe.reset_every == 0


def densify(
    trainable: Trainable,
    statistics: Statistics,
    step: int,
    extent: float,
    recipe: Recipe,
    rng: np.random.Generator,
    workspace: Workspace,
) -> Trainable:
    """Clones, splits and prunes in one copy. Children sit beside their parent, so neighbours stay near in memory."""
    gaussians = trainable.gaussians
    size = gaussians.log_scales.amax(1).exp()
    grows = statistics.gradient / statistics.views.clamp(min=1) >= recipe.densify_grad_thresh
    splits = grows & (size > recipe.densify_size_thresh * extent)
    shrink = _SHRINK_PER_SAMPLE * recipe.n_split_samples

    kept = gaussians.logit_opacities.sigmoid() >= recipe.cull_alpha_thresh
    if step > recipe.reset_every:
        kept &= size.where(~splits, size / shrink) <= recipe.cull_scale_thresh * extent
        if recipe.cull_screen_radius is not None:
            kept &= splits | (statistics.radius <= recipe.cull_screen_radius)

    parents = torch.repeat_interleave(torch.where(splits, recipe.n_split_samples, 1 + grows) * kept)
    is_sample = splits[parents]
    is_clone = (parents.diff(prepend=parents.new_tensor([-1])) == 0) & ~is_sample
    samples, clones = is_sample.nonzero()[:, 0], is_clone.nonzero()[:, 0]

    result = surgery.take(trainable, parents, torch.cat([samples, clones]), workspace)
    result.gaussians.means[samples] += surgery.sample_offsets(result.gaussians, samples, rng)
    result.gaussians.log_scales[samples] -= math.log(shrink)
    if recipe.move_clones:
        downhill = -F.normalize(result.mean.means[clones - 1], eps=1e-30)  # The parent comes just before its clone.
        result.gaussians.means[clones] += downhill * size[parents[clones], None]
    return result
