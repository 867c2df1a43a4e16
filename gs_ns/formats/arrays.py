"""What the formats share: Gaussians from plain arrays, and an order that keeps neighbours together."""

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from torch import Tensor

from gs_ns.gaussians import MAX_SH_DEGREE, Gaussians


def from_arrays(
    means: ArrayLike, log_scales: ArrayLike, quats: ArrayLike, logits: ArrayLike, sh: ArrayLike
) -> Gaussians:
    """Harmonics above the third degree are dropped."""
    parts = (
        torch.from_numpy(np.require(part, np.float32, ["C", "W"])) for part in (means, log_scales, quats, logits, sh)
    )
    gaussians = Gaussians(*parts)
    count, coefficients = len(gaussians), (gaussians.sh_degree + 1) ** 2
    if [part.shape for part in gaussians] != [(count, *row) for row in ((3,), (3,), (4,), (), (coefficients, 3))]:
        raise ValueError("its arrays disagree in shape")
    return gaussians.with_sh_degree(MAX_SH_DEGREE) if gaussians.sh_degree > MAX_SH_DEGREE else gaussians


def as_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def boldness(gaussians: Gaussians) -> Float[Tensor, " n"]:
    """How much each one's colour shows, about 1. Large ones are often far away, so area counts by its root."""
    area = gaussians.log_scales.sum(1) - gaussians.log_scales.amin(1)
    weights = gaussians.logit_opacities.sigmoid() * ((area - area.median()) / 2).exp().clamp(0.1, 10) + 1e-6
    return weights / weights.median()


def clustered(gaussians: Gaussians) -> Gaussians:
    """Each run of 256 is a leaf of a k-d tree, so it fits a small box and compresses well."""
    order, means, pending = np.arange(len(gaussians)), gaussians.means.numpy(), [(0, len(gaussians))]
    while pending:
        first, end = pending.pop()
        rows = order[first:end]
        points = means[rows].T.copy()
        if len(rows) <= 256:
            order[first:end] = rows[KDTree(points.T, leafsize=2).indices]
            continue
        middle = (len(rows) + 511) // 512 * 256
        order[first:end] = rows[np.argpartition(points[np.ptp(points, axis=1).argmax()], middle)]
        pending += (first, first + middle), (first + middle, end)
    return gaussians.map(lambda tensor: tensor.index_select(0, torch.from_numpy(order)))
