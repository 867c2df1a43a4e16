"""The loss of one crop: the error of its picture, and of the depth distributions on the way to it."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_common.image.metrics import Image, masked_mean
from ns_common.image.perceptual import Lpips
from ns_common.image.photometric import photometric_loss
from ns_common.native.workspace import Workspace
from ns_common.rendering import BLACK
from quark_ns.cuda import kernels
from quark_ns.cuda.structs import WEIGHTINGS
from quark_ns.data.sampler import Crop
from quark_ns.network.prior.cost_volume import COST_FLOOR, DepthDistribution, box_filtered
from quark_ns.network.quark import Quark
from quark_ns.rendering.renderer import RenderInputs, render
from quark_ns.sources.source_views import SourceViews
from quark_ns.training.recipe import Recipe

PerCell = Float[Tensor, "1 height width"]

_COLOUR_WEIGHT = 10.0
"""The paper's weight of the colour loss, beside 1 for LPIPS."""
_DEPTH_WEIGHT = 0.1
"""The weight of each depth distribution's loss."""
_MATCH_INVERSE_TEMPERATURE = 8.0
"""A hypothesis explains the target photo with a log likelihood of minus this times its log matching cost."""
_TARGET_WEIGHT = 1e4
"""The target's weight in matching, beside 1 for all the other views. Only pairs that include the target then count."""
_CONTRAST_FLOOR = 0.01
"""It is added to a cell's standard deviation of brightness, from 0 to 1, so that plain surfaces still count."""
_TYPICAL_CONTRAST = 0.05
"""The standard deviation at which a cell's depth loss has a weight of 1."""


def crop_loss(network: Quark, crop: Crop, recipe: Recipe, lpips: Lpips | None) -> Tensor:
    prediction = network(crop.batch)
    image = render(prediction.ldm[0], RenderInputs.of(crop.sources, BLACK)).colour
    target, mask = crop.target.over(BLACK), crop.target.mask

    # The fused L1 and SSIM loss gives a value and a gradient. The product with `image` hands that gradient to autograd.
    l1_weight = _COLOUR_WEIGHT * (1 - recipe.squared_share)
    fused_weight = l1_weight + recipe.ssim_weight + 1e-12
    fused = photometric_loss(image, crop.target, BLACK, recipe.ssim_weight / fused_weight, Workspace())
    loss = fused_weight * (fused.value + ((image - image.detach()) * fused.gradient).sum())
    loss = loss + (_COLOUR_WEIGHT - l1_weight) * (masked_mean((image - target).square(), mask) + 1e-8).sqrt()
    if lpips:
        loss = loss + lpips(image, target, mask)
    for distribution in (one for one in prediction.distributions if one.logits.requires_grad):
        if isinstance(crop.depth_supervision, SourceViews):
            per_cell = _photometric_depth_loss(distribution, crop.depth_supervision)
        else:
            per_cell = _depth_cross_entropy(distribution, crop.depth_supervision)
        loss = loss + _DEPTH_WEIGHT * (per_cell * _contrast_weights(target, distribution.logits.shape[2:])).mean()
    return loss


def _depth_cross_entropy(distribution: DepthDistribution, truth: Float[Tensor, "rows columns"]) -> PerCell:
    """The cross-entropy with soft labels round the true disparities at four points of each cell."""
    _, _, height, width = distribution.logits.shape
    points = F.pixel_unshuffle(F.interpolate(truth[None, None], (2 * height, 2 * width), mode="nearest-exact"), 2)
    errors = (distribution.disparities - points[0, :, None, None]).abs()
    labels = (errors / (-0.6 * distribution.resolution)).clamp(min=-1e4).softmax(2).mean(0)
    return -(labels * distribution.logits.log_softmax(1)).sum(1)


def _photometric_depth_loss(distribution: DepthDistribution, views: SourceViews) -> PerCell:
    """The negative log likelihood of the target photo, which is the first view, summed over the depth hypotheses."""
    others = views.distances[1:] ** -2
    packed = views.packed(
        2 * distribution.logits.shape[3], [np.append(_TARGET_WEIGHT, others / others.sum())] * WEIGHTINGS
    )
    cost = kernels.match(packed, distribution.disparities)[:, :, :2].mean(2)
    cost = cost.lerp_(box_filtered(cost), 0.5).add_(COST_FLOOR).log_()
    log_likelihood = -_MATCH_INVERSE_TEMPERATURE * (cost - cost.amin(1, keepdim=True))
    return -(distribution.logits.log_softmax(1) + log_likelihood).logsumexp(1)


def _contrast_weights(target: Image, grid: tuple[int, ...]) -> Float[Tensor, "height width"]:
    """Weights by local contrast. The depth of a plain surface hardly shows in the picture, so it counts for less."""
    grey = target.mean(0, keepdim=True)
    moments = F.adaptive_avg_pool2d(torch.cat([grey, grey.square()]), (grid[0], grid[1]))
    mean, square = F.avg_pool2d(moments, 3, 1, 1, count_include_pad=False)
    return (((square - mean.square()).clamp(min=0).sqrt() + _CONTRAST_FLOOR) / _TYPICAL_CONTRAST).clamp(max=2)
