"""Adaptive density control (section 5.2 of the paper): when to clone, split, prune and reset, and which Gaussians."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import Gradients, add_rows
from gs_ns.recipe import Recipe
from gs_ns.training import surgery
from gs_ns.training.adam import Trainable, finite
from ns_common.camera import Camera, centres
from ns_common.native.workspace import Workspace

RESET_OPACITY = 0.01
"""An opacity reset caps every opacity here. Gaussians that the photos need recover, and the rest are pruned."""
_RECOVERY_STEPS = 500
"""The steps that the opacities need to recover from a reset."""
_EXTENT_PER_DISTANCE = 3.0
"""Pruning by size takes the extent to be at least this many times a Gaussian's RMS distance from the cameras.

By default, then, a pruned Gaussian's standard deviation is over 0.3 of that distance, so that it would veil the view.
Walls, floors and skies need Gaussians of over 0.1 of their distance, and a factor of 1 prunes those. The nearest
camera would be no guide: a backdrop behind an orbit lies beside cameras that look away from it.
"""
_SHRINK_PER_SAMPLE = 0.8
"""A split into n samples divides their scales by n times this, which for two is the paper's φ = 1.6."""
_LONG_AXIS_OFFSET = 1.0
"""How far a long-axis split moves each child from the parent's mean, in the parent's standard deviations."""
_LONG_AXIS_SCALE = 0.55
"""The factor on a child's scale along that axis, so that the two together span about what the parent did."""
_SHORT_AXES_SCALE = 0.89
"""The factor on a child's other two scales."""
_CHILD_OPACITY = 0.7
"""The factor on a child's opacity, since the two overlap."""


@dataclass(frozen=True)
class Statistics:
    """What was measured of each Gaussian in the views since the last densification."""

    gradient: Float[Tensor, " n"]
    """The sum of the norms of the screen-space gradient, with positions in units of half the image."""
    views: Float[Tensor, " n"]
    """The number of views whose frustum held it."""
    radius: Float[Tensor, " n"]
    """Its largest radius on screen, in pixels."""

    @staticmethod
    def empty(gaussians: Gaussians) -> Statistics:
        return Statistics(*(torch.zeros_like(gaussians.logit_opacities) for _ in range(3)))

    def add(self, gradients: Gradients, camera: Camera) -> None:
        """Adds one view, in place."""
        x, y = gradients.screen.unbind(1)
        norm = torch.hypot(x * (camera.width / 2), y * (camera.height / 2))
        add_rows(self.gradient, gradients.rows, finite(norm))
        add_rows(self.views, gradients.seen, gradients.radii.sign())
        if gradients.seen is None:
            self.radius.clamp_(min=gradients.radii)
        else:
            self.radius.scatter_reduce_(0, gradients.seen, gradients.radii, "amax")

    def merge(self, other: Statistics) -> None:
        """Adds the views that `other` holds, in place."""
        self.gradient.add_(other.gradient)
        self.views.add_(other.views)
        self.radius.clamp_(min=other.radius)


def densifies_at(step: int, last_step: int, recipe: Recipe) -> bool:
    """Whether this step ends with a densification. The last never does, or new Gaussians would be saved untrained."""
    return recipe.warmup_length < step < min(recipe.stop_split_at, last_step) and step % recipe.refine_every == 0


def resets_at(step: int, last_step: int, recipe: Recipe) -> bool:
    """Whether this step ends with an opacity reset. None comes near the end, or the scene would be saved faint."""
    in_time = step < recipe.stop_split_at and step <= last_step - _RECOVERY_STEPS
    return recipe.densification == "paper" and in_time and step % recipe.reset_every == 0


def in_view(means: Float[Tensor, "n 3"], cameras: Sequence[Camera]) -> Bool[Tensor, " n"]:
    """Which Gaussians have their centres in at least one camera's view. Only these are reset, or pruned by size.

    Both rely on the photos to bring back what is needed. The Gaussians that carry a surface on past the photos' edges
    get too little gradient for that, and would leave holes in every view that looks a little farther.
    """
    points, unseen = means.numpy(force=True), np.arange(len(means))
    for camera in cameras:
        unseen = unseen[camera.depths_in_view(points[unseen]) == 0]
    seen = np.ones(len(means), bool)
    seen[unseen] = False
    return torch.from_numpy(seen).to(means.device)


@dataclass(frozen=True)
class Densification:
    """What one densification needs to know of the run."""

    step: int
    extent: float
    """The length of which the recipe's size thresholds are shares."""
    cameras: Sequence[Camera]
    longer_side: int
    """The photos' longer side at this step, in pixels."""
    max_count: int
    """The number of Gaussians that the scene may grow to."""
    rng: np.random.Generator


def densify(
    trainable: Trainable, statistics: Statistics, now: Densification, recipe: Recipe, workspace: Workspace
) -> Trainable:
    """Clones, splits and prunes, all in one copy of the tensors.

    Children take the rows beside their parent's, so that neighbours in space stay near in memory.
    """
    gaussians, on_budget = trainable.gaussians, recipe.densification == "budget"
    size = gaussians.log_scales.amax(1).exp()
    mean_gradient = statistics.gradient / statistics.views.clamp(min=1)
    grows = mean_gradient >= recipe.densify_grad_thresh
    splits = grows & (on_budget | (size > recipe.densify_size_thresh * now.extent))
    splits |= _wider_on_screen(statistics, recipe.split_screen_size, now, recipe)
    grows |= splits
    children = 2 if on_budget else recipe.n_split_samples
    shrink = _SHRINK_PER_SAMPLE * children

    kept = gaussians.logit_opacities.sigmoid() >= recipe.cull_alpha_thresh
    if now.step > recipe.reset_every and not on_budget:
        kept &= ~_too_large(gaussians.means, size.where(~splits, size / shrink), recipe.cull_scale_thresh, now)
        kept &= splits | ~_wider_on_screen(statistics, recipe.cull_screen_size, now, recipe)
        if recipe.cull_screen_radius is not None:
            kept &= splits | (statistics.radius <= recipe.cull_screen_radius)

    # A budget goes first to the Gaussians that more views see.
    priority = mean_gradient * statistics.views.sqrt() if on_budget else mean_gradient
    grows = _highest(grows & kept, priority, (now.max_count - int(kept.sum())) // max(1, children - 1))
    splits &= grows

    parents = torch.repeat_interleave(torch.where(splits, children, 1 + grows) * kept)
    is_sample = splits[parents]
    is_clone = (parents.diff(prepend=parents.new_tensor([-1])) == 0) & ~is_sample
    samples, clones = is_sample.nonzero()[:, 0], is_clone.nonzero()[:, 0]

    result = surgery.take(trainable, parents, torch.cat([samples, clones]), workspace)
    if on_budget:
        _split_along_longest_axis(result.gaussians, samples)
    else:
        _split_by_sampling(result.gaussians, samples, shrink, now.rng)
    if recipe.move_clones:
        downhill = -F.normalize(result.mean.means[clones - 1], eps=1e-30)  # The parent comes just before its clone.
        result.gaussians.means[clones] += downhill * size[parents[clones], None]
    return result


def _too_large(
    means: Float[Tensor, "n 3"], size: Float[Tensor, " n"], share: float, now: Densification
) -> Bool[Tensor, " n"]:
    """Which Gaussians are large both beside the extent, which is the paper's test, and as the cameras see them.

    The extent follows the cameras' spread, which says nothing of how large the Gaussians of a background must be.
    """
    positions = centres(now.cameras)
    middle, variance = means.new_tensor(positions.mean(0)), float(positions.var(0).sum())
    rms_distance = ((means - middle).square().sum(1) + variance).sqrt()
    large = ~(size <= share * (_EXTENT_PER_DISTANCE * rms_distance).clamp(min=now.extent))
    return large.masked_scatter(large, in_view(means[large], now.cameras))


def _wider_on_screen(
    statistics: Statistics, share: float | None, now: Densification, recipe: Recipe
) -> Bool[Tensor, " n"]:
    """Which Gaussians had a radius of more than this share of the photo, while splatfacto's screen-size rules last."""
    if share is None or now.step >= recipe.stop_screen_size_at:
        return torch.zeros_like(statistics.radius, dtype=torch.bool)
    return statistics.radius > share * now.longer_side


def _highest(among: Bool[Tensor, " n"], priority: Float[Tensor, " n"], count: int) -> Bool[Tensor, " n"]:
    """The `count` of `among` that have the highest priority, or all of them if they are fewer."""
    if int(among.sum()) <= count:
        return among
    rows = priority.where(among, -1).topk(max(0, count), sorted=False)[1]
    return torch.zeros_like(among).index_fill_(0, rows, True)


def _split_by_sampling(gaussians: Gaussians, rows: Int[Tensor, " k"], shrink: float, rng: np.random.Generator) -> None:
    """The paper's split. Each of `rows` is a copy of its parent, and moves to a sample of the parent's distribution."""
    draws = gaussians.means.new_tensor(rng.standard_normal((len(rows), 3)))
    gaussians.means[rows] += surgery.offsets(gaussians, rows, draws)
    gaussians.log_scales[rows] -= math.log(shrink)


def _split_along_longest_axis(gaussians: Gaussians, rows: Int[Tensor, " k"]) -> None:
    """The budget's split. `rows` are pairs of copies, which move apart so that they look much as their parent did."""
    longest = F.one_hot(gaussians.log_scales[rows].argmax(1), 3).bool()
    sides = 1 - 2.0 * (torch.arange(len(rows), device=rows.device) % 2)
    gaussians.means[rows] += surgery.offsets(gaussians, rows, longest * sides[:, None] * _LONG_AXIS_OFFSET)
    gaussians.log_scales[rows] += torch.where(longest, _LONG_AXIS_SCALE, _SHORT_AXES_SCALE).log()
    gaussians.logit_opacities[rows] = (gaussians.logit_opacities[rows].sigmoid() * _CHILD_OPACITY).logit(1e-6)
