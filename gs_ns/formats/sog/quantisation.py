"""Scalar and vector quantisation, for a SOG's codebooks and its palette of harmonics."""

import math

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from torch import Tensor

_LEVELS = 256
"""Of a codebook, whose codes are bytes."""
_BINS = 8192
"""Of the histogram that a codebook is made from, which is far quicker than sorting the values."""
_ITERATIONS = 5
"""Of k-means, in which the first few gain the most."""
_SAMPLES_PER_CENTRE = 200
"""Vectors that k-means iterates on. The rest are only assigned, at the end."""
_BATCH = 16_384
"""Vectors whose distances are found at once, which bounds the memory."""


def codebook(values: np.ndarray) -> tuple[Float[np.ndarray, "256"], UInt8[np.ndarray, "..."]]:
    """Returns 256 levels, and each value's code.

    The levels' density is the cube root of the values' density, which gives the least squared error.
    """
    low, high = float(values.min()), float(values.max()) + 1e-6
    bins = ((values - low) * ((_BINS - 1) / (high - low)) + 0.5).astype(np.int32)
    mass = np.cbrt(np.bincount(bins.ravel(), minlength=_BINS)).cumsum()
    centres = np.linspace(low, high, _BINS)
    levels = centres[np.searchsorted(mass, (np.arange(_LEVELS) + 0.5) * mass[-1] / _LEVELS)]
    return levels, np.searchsorted((levels[1:] + levels[:-1]) / 2, centres).astype(np.uint8)[bins]


def palette(
    vectors: Float[Tensor, "n width"], weights: Float[Tensor, " n"], size: int
) -> tuple[Float[Tensor, "entries width"], Int[Tensor, " n"]]:
    """Returns at most `size` entries, and each vector's label, by weighted k-means in two levels.

    Clustering within the clusters of a coarser k-means compares each vector with only about 2·√size entries. A coarse
    cluster's share of the entries is its share of the error.
    """
    generator = torch.Generator().manual_seed(0)
    coarse, groups = _k_means(vectors, weights, math.isqrt(size), generator)
    members = groups.argsort(stable=True).split(groups.bincount(minlength=len(coarse)).tolist())
    errors = torch.stack(
        [
            (weights[rows] * (vectors[rows] - centre).square().sum(1)).sum()
            for rows, centre in zip(members, coarse, strict=True)
        ]
    )
    shares = 1 + (errors / (errors.sum() + 1e-30) * (size - len(coarse))).long()
    entries, labels, count = [], torch.empty_like(groups), 0
    for rows, share in zip(members, shares.tolist(), strict=True):
        if len(rows):
            centres, own = _k_means(vectors[rows], weights[rows], share, generator)
            entries.append(centres)
            labels[rows], count = own + count, count + len(centres)
    return torch.cat(entries), labels


def _k_means(vectors: Tensor, weights: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    order = torch.randperm(len(vectors), generator=generator)[: count * _SAMPLES_PER_CENTRE]
    sample, sample_weights = vectors[order], weights[order]
    keys = torch.rand(len(order), generator=generator).log() / sample_weights
    centres = sample[keys.topk(min(count, len(order)))[1]]
    for _ in range(_ITERATIONS):
        centres = _means(sample, sample_weights, _nearest(sample, centres), centres)
    labels = _nearest(vectors, centres)
    return _means(vectors, weights, labels, centres), labels


def _nearest(vectors: Tensor, centres: Tensor) -> Tensor:
    lengths = centres.square().sum(1)
    distances = (torch.addmm(lengths, part, centres.T, alpha=-2).numpy() for part in vectors.split(_BATCH))
    return torch.from_numpy(np.concatenate([part.argmin(1) for part in distances]))


def _means(vectors: Tensor, weights: Tensor, labels: Tensor, previous: Tensor) -> Tensor:
    totals = labels.bincount(weights, len(previous))[:, None]
    sums = torch.zeros_like(previous).index_add_(0, labels, vectors * weights[:, None])
    return torch.where(totals > 0, sums / totals, previous)
