"""Quark's kernels in plain PyTorch, which the native ones are tested against and timed beside.

Each function takes one target, with no batch dimension.
"""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from quark_ns.cuda.structs import EDGE_EXTENSION, FEATHER, OUTSIDE_WEIGHT
from quark_ns.rendering.ldm import LayeredDepthMap, Layers, project, resize, transmittances
from quark_ns.sources.pyramids import PackedImage
from quark_ns.sources.source_views import SourceViews

_MAX_COST = 0.2
"""Where matching.h truncates a cost."""
_UNMATCHED_COST = 0.1
"""Its cost where fewer than two views see a point."""


def _samples(
    sources: SourceViews, images: Sequence[PackedImage], layers: Layers, view: int, warp: np.ndarray
) -> tuple[Tensor, Tensor]:
    """One view's four bytes over 255, at the target's exposure, and how far inside the photo each lies."""
    grid = project(layers.new_tensor(warp)[None], layers)[0]
    image = (images[view].to(layers) / 255).permute(2, 0, 1).expand(len(layers), -1, -1, -1)
    colour, fourth = F.grid_sample(image, grid, padding_mode="border", align_corners=False).split([3, 1], 1)
    gain = layers.new_tensor(sources.gains[view])[:, None, None]
    return torch.cat([colour * (gain + (1 - gain) * colour**4), fourth], 1), (1 - grid.detach().abs().amax(-1)) / 2


def blend(sources: SourceViews, layers: Layers, logits: Tensor) -> Tensor:
    sums = layers.new_zeros(len(layers), 5, *layers.shape[1:])
    for view, (share, view_weight) in enumerate(zip(logits.softmax(1).unbind(1), sources.weights, strict=True)):
        samples, inside = _samples(sources, sources.images(), layers, view, sources.warps[view])
        extended = (1 + inside / EDGE_EXTENSION).clamp(0, 1)
        weight = share * view_weight * ((inside / FEATHER).clamp(0, 1) + OUTSIDE_WEIGHT * (extended + 0.01))
        coverage = samples[:, 3:] * extended[:, None] * min(1, 4 * view_weight)
        sums = sums + weight[:, None] * torch.cat([samples[:, :3], coverage, samples[:, 3:]], 1)
    return sums[:, :4] / (sums[:, 4:] + 1e-24)


def composite(ldm: LayeredDepthMap, sources: SourceViews) -> Tensor:
    size = sources.frustum.camera.height, sources.frustum.camera.width
    layers, alphas = ldm.disparities(size), resize(ldm.alpha_logits[None], size)[0].sigmoid()
    weights = alphas * transmittances(alphas)
    colour, alpha = (weights[:, None] * blend(sources, layers, resize(ldm.blend_logits, size))).sum(0), weights.sum(0)
    return torch.cat(
        [colour, torch.stack([alpha, (weights * sources.frustum.depth(layers)).sum(0) / alpha.clamp(min=1e-6)])]
    )


def _view_samples(
    sources: SourceViews, columns: int, layers: Layers, shift: tuple[float, float] = (0, 0)
) -> tuple[Tensor, Tensor, Tensor]:
    """Each view's colour, detail and weight, this many cells from the cells' centres."""
    warps = sources.warps.copy()
    warps[..., 3] += warps[..., :2] @ np.divide(shift, layers.shape[:0:-1])
    found = (_samples(sources, sources.images(columns), layers, view, warp) for view, warp in enumerate(warps))
    samples, inside = map(torch.stack, zip(*found, strict=True))
    weight = (inside / FEATHER).clamp(0, 1) * layers.new_tensor(sources.weights).view(-1, 1, 1, 1)
    return samples[:, :, :3], samples[:, :, 3] - 128 / 255, weight * (samples[:, :, 3] > 0.5 / 255)


def match(sources: SourceViews, layers: Layers, weights: np.ndarray) -> Tensor:
    corners = []
    for shift in product((-0.25, 0.25), repeat=2):
        colour, detail, seen = _view_samples(sources, 2 * layers.shape[2], layers, (shift[0], shift[1]))
        weighted = layers.new_tensor(weights)[..., None, None, None] * seen
        colours, details, pairs = layers.new_zeros(3, len(weights), *layers.shape)
        for a, b in combinations(range(len(seen)), 2):
            both = weighted[:, a] * weighted[:, b]
            colours += both * (colour[a] - colour[b]).abs().mean(1).clamp(max=_MAX_COST)
            details += both * (detail[a] - detail[b]).abs().clamp(max=_MAX_COST)
            pairs += both
        colours, details = colours / (pairs + 1e-20), details / (pairs + 1e-20)
        costs = torch.stack([colours[0], details[0], colours[1], details[1], *(colours[2:] + details[2:]) / 2])
        costs = torch.lerp(layers.new_tensor(_UNMATCHED_COST), costs, (seen.sum(0) - 1).clamp(0, 1))
        shares = weighted[0] / (weighted[0].sum(0) + 1e-20)
        others = (shares * detail.abs()).sum(0), seen.sum(0) / 64, (shares * colour.mean(2)).sum(0) / 4
        corners.append(torch.stack([*costs, *others], 1))
    return torch.stack(corners).mean(0)


def inconsistency(sources: SourceViews, layers: Layers) -> Tensor:
    colour, detail, seen = _view_samples(sources, layers.shape[2], layers)
    weights = seen * layers.new_tensor(np.sqrt(sources.proximity)).view(-1, 1, 1, 1)
    differences = (colour[:, None] - colour).abs().mean(3).clamp(max=_MAX_COST)
    others = (weights * (1 - torch.eye(len(seen)).to(layers))[..., None, None, None]).sum(1)
    features = [(differences * weights).sum(1) / (others + 1e-6)]
    features += [own - (own * weights).sum(0) / (weights.sum(0) + 1e-20) for own in (colour.mean(2), detail.abs())]
    return torch.stack(features, 2) * (seen > 0)[:, :, None]


def quantiles(disparities: Layers, probability: Layers, count: int, rows: int, columns: int) -> Layers:
    disparities, probability = resize(torch.stack([disparities, probability]), (rows, columns))
    middles = ((torch.arange(count).to(disparities) + 0.5) / count).view(-1, 1, 1, 1)
    high, half = probability.cumsum(0), 0.25 / count
    overlap = torch.minimum(high, middles + half) - torch.maximum(high - probability, middles - half)
    return (overlap.clamp(min=0) * disparities).sum(1) / (2 * half)
