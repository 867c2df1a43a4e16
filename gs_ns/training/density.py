"""Adaptive density control: when to clone, split, prune and reset, and which Gaussians."""

from __future__ import annotations

import math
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
from ns_common.camera import Camera
from ns_common.native.workspace import Workspace

RESET_OPACITY = 0.01
_RECOVERY_STEPS = 500
_SHRINK_PER_SAMPLE = 0.8
_HALVES_APART, _HALVES_SCALES, _HALVES_OPACITY = 1.0, (0.55, 0.89), 0.7
"""A halving's offsets in standard deviations, its shrinking along and across the longest axis, and its dimming."""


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
        add_rows(self.gradient, gradients.rows, finite(norm))
        add_rows(self.views, gradients.seen, gradients.radii.sign())
        if gradients.seen is None:
            self.radius.clamp_(min=gradients.radii)
        else:
            self.radius.scatter_reduce_(0, gradients.seen, gradients.radii, "amax")

    def merge(self, other: Statistics) -> None:
        self.gradient.add_(other.gradient)
        self.views.add_(other.views)
        self.radius.clamp_(min=other.radius)


def densifies_at(step: int, last_step: int, recipe: Recipe) -> bool:
    """Never at the last step, which would save new Gaussians untrained."""
    return recipe.warmup_length < step < min(recipe.stop_split_at, last_step) and step % recipe.refine_every == 0


def resets_at(step: int, last_step: int, recipe: Recipe) -> bool:
    """Never near the end, which would save a transparent scene."""
    in_time = step < recipe.stop_split_at and step <= last_step - _RECOVERY_STEPS
    return recipe.densification == "paper" and in_time and step % recipe.reset_every == 0


@dataclass(frozen=True)
class Change:
    """One densification."""

    step: int
    extent: float
    side: int
    """The photos' longer one, in pixels."""
    most: int
    """The count that it may grow to."""
    rng: np.random.Generator


def densify(
    trainable: Trainable, statistics: Statistics, change: Change, recipe: Recipe, workspace: Workspace
) -> Trainable:
    """Clones, splits and prunes in one copy. Children sit beside their parent, so neighbours stay near in memory."""
    gaussians, halves = trainable.gaussians, recipe.densification == "budget"
    size, score = gaussians.log_scales.amax(1).exp(), statistics.gradient / statistics.views.clamp(min=1)
    grows = score >= recipe.densify_grad_thresh
    splits = grows & (halves | (size > recipe.densify_size_thresh * change.extent))

    def wider_than(share: float | None) -> Tensor:
        applies = share is not None and change.step < recipe.stop_screen_size_at
        return statistics.radius > ((share or 0) * change.side if applies else math.inf)

    splits |= wider_than(recipe.split_screen_size)
    grows |= splits
    samples_each = 2 if halves else recipe.n_split_samples
    shrink = _SHRINK_PER_SAMPLE * samples_each

    kept = gaussians.logit_opacities.sigmoid() >= recipe.cull_alpha_thresh
    if change.step > recipe.reset_every and not halves:
        kept &= size.where(~splits, size / shrink) <= recipe.cull_scale_thresh * change.extent
        kept &= splits | ~wider_than(recipe.cull_screen_size)
        if recipe.cull_screen_radius is not None:
            kept &= splits | (statistics.radius <= recipe.cull_screen_radius)
    claim = score * statistics.views.sqrt() if halves else score  # What more views see is worth more.
    grows = _best(grows & kept, claim, (change.most - int(kept.sum())) // max(1, samples_each - 1))
    splits &= grows

    parents = torch.repeat_interleave(torch.where(splits, samples_each, 1 + grows) * kept)
    is_sample = splits[parents]
    is_clone = (parents.diff(prepend=parents.new_tensor([-1])) == 0) & ~is_sample
    samples, clones = is_sample.nonzero()[:, 0], is_clone.nonzero()[:, 0]

    result = surgery.take(trainable, parents, torch.cat([samples, clones]), workspace)
    if halves:
        _halve(result.gaussians, samples)
    else:
        draws = gaussians.means.new_tensor(change.rng.standard_normal((len(samples), 3)))
        result.gaussians.means[samples] += surgery.offsets(result.gaussians, samples, draws)
        result.gaussians.log_scales[samples] -= math.log(shrink)
    if recipe.move_clones:
        downhill = -F.normalize(result.mean.means[clones - 1], eps=1e-30)  # The parent comes just before its clone.
        result.gaussians.means[clones] += downhill * size[parents[clones], None]
    return result


def _best(among: Bool[Tensor, " n"], score: Float[Tensor, " n"], room: int) -> Bool[Tensor, " n"]:
    if int(among.sum()) <= room:
        return among
    return torch.zeros_like(among).index_fill_(0, score.where(among, -1).topk(max(0, room), sorted=False)[1], True)


def _halve(gaussians: Gaussians, twins: Int[Tensor, " k"]) -> None:
    """Each pair of copies parts along its longest axis. Together they look much as their parent did."""
    longest = F.one_hot(gaussians.log_scales[twins].argmax(1), 3).bool()
    sides = 1 - 2.0 * (torch.arange(len(twins), device=twins.device) % 2)
    gaussians.means[twins] += surgery.offsets(gaussians, twins, longest * sides[:, None] * _HALVES_APART)
    gaussians.log_scales[twins] += torch.where(longest, *_HALVES_SCALES).log()
    gaussians.logit_opacities[twins] = (gaussians.logit_opacities[twins].sigmoid() * _HALVES_OPACITY).logit(1e-6)
