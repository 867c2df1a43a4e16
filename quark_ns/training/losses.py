"""What one crop costs: the error of its picture, and of the depths on the way to it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ns_common.image.metrics import Image, masked_mean
from ns_common.image.perceptual import Lpips
from ns_common.image.photometric import photometric_loss
from ns_common.native.device import upload
from ns_common.native.workspace import Workspace
from ns_common.rendering import BLACK
from quark_ns.data.sampler import Example
from quark_ns.network.prior import Belief, compared_with_first
from quark_ns.network.quark import Encoded, Quark
from quark_ns.rendering.renderer import render
from quark_ns.sources.source_views import SourceViews
from quark_ns.training.recipe import Recipe

COLOUR_WEIGHT = 10.0
_DEPTH_WEIGHT = 0.1
_MATCH_SHARPNESS = 8.0
_PLAIN_CONTRAST, _TYPICAL_CONTRAST = 0.01, 0.05


def example_loss(network: Quark, example: Example, recipe: Recipe, lpips: Lpips | None) -> Tensor:
    encoded = Encoded(network.encoder(example.windows), upload(example.window_warps, network.start))
    estimate = network(example.sources, encoded, example.grid)
    image, target, mask = (
        render(estimate.ldm, example.sources, BLACK).colour,
        example.target.over(BLACK),
        example.target.mask,
    )

    l1_weight = COLOUR_WEIGHT * (1 - recipe.squared_share)
    both = l1_weight + recipe.ssim_weight + 1e-12
    fused = photometric_loss(image, example.target, BLACK, recipe.ssim_weight / both, Workspace())
    loss = both * (fused.value + ((image - image.detach()) * fused.gradient).sum())
    loss = loss + (COLOUR_WEIGHT - l1_weight) * (masked_mean((image - target).square(), mask) + 1e-8).sqrt()
    if lpips:
        loss = loss + lpips(image, target, mask)
    for belief in (belief for belief in estimate.beliefs if belief.logits.requires_grad):
        loss = loss + _DEPTH_WEIGHT * (_surprise(belief, example.truth) * _contrast(target, belief)).mean()
    return loss


def _surprise(belief: Belief, truth: Tensor | SourceViews) -> Tensor:
    """At each cell, minus the log of the probability given to the true depths, or to those that explain the photo."""
    log_probability = belief.logits.log_softmax(0)
    if isinstance(truth, SourceViews):
        cost = compared_with_first(truth, belief.positions)
        return -(log_probability - _MATCH_SHARPNESS * (cost - cost.amin(0))).logsumexp(0)
    _, height, width = belief.logits.shape
    corners = F.pixel_unshuffle(F.interpolate(truth[None, None], (2 * height, 2 * width), mode="nearest-exact"), 2)
    label = (
        ((belief.positions - corners[0, :, None]).abs() / (-0.6 * belief.resolution)).clamp(min=-1e4).softmax(1).mean(0)
    )
    return -(label * log_probability).sum(0)


def _contrast(target: Image, belief: Belief) -> Tensor:
    """The depth of a plain surface hardly shows in the picture, so it counts for less."""
    _, height, width = belief.logits.shape
    grey = target.mean(0, keepdim=True)
    mean, square = F.avg_pool2d(
        F.adaptive_avg_pool2d(torch.cat([grey, grey.square()]), (height, width)),
        3,
        1,
        1,
        count_include_pad=False,
    )
    return (((square - mean.square()).clamp(min=0).sqrt() + _PLAIN_CONTRAST) / _TYPICAL_CONTRAST).clamp(max=2)
