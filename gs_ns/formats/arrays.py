"""What the formats share: Gaussians to and from plain arrays, and what helps to compress them."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from torch import Tensor

from gs_ns.gaussians import Gaussians, shapes_agree

MOST_GAUSSIANS_PER_BYTE = 8
"""No real scene compresses this well, so a file that claims more is refused before any memory is allocated."""
CHUNK = 256
"""Gaussians, which a compressed PLY quantises within one bounding box."""


def from_arrays(
    means: ArrayLike, log_scales: ArrayLike, quats: ArrayLike, logits: ArrayLike, sh: ArrayLike
) -> Gaussians:
    arrays = means, log_scales, quats, logits, sh
    gaussians = Gaussians(*(torch.from_numpy(np.require(array, np.float32, ["C", "W"])) for array in arrays))
    if not shapes_agree(gaussians):
        raise ValueError("its arrays disagree in shape")
    return gaussians


def from_gsply(data: Any, higher_sh: Float[np.ndarray, "n coefficients 3"] | None) -> Gaussians:
    """Returns the Gaussians of gsply's GSData, with these harmonics of degree 1 and up."""
    higher = [higher_sh] if higher_sh is not None and higher_sh.size else []
    sh = np.concatenate([data.sh0[:, None], *higher], 1)
    return from_arrays(data.means, data.scales, data.quats, data.opacities.ravel(), sh)


def to_gsply(gaussians: Gaussians) -> Any:
    """Returns gsply's GSData."""
    import gsply

    means, scales, quats, logits, sh = (tensor.numpy() for tensor in gaussians)
    dc, rest = np.ascontiguousarray(sh[:, 0]), np.ascontiguousarray(sh[:, 1:]) if gaussians.sh_degree else None
    return gsply.GSData.from_arrays(means, scales, quats, logits, dc, rest, format="ply")


def as_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def importance(gaussians: Gaussians) -> Float[Tensor, " n"]:
    """Estimates how much each Gaussian's colour shows in a picture, relative to the median Gaussian's.

    It is the opacity times the square root of the area, and not the area itself, since large ones are often far away.
    """
    log_area = gaussians.log_scales.sum(1) - gaussians.log_scales.amin(1)
    weights = gaussians.logit_opacities.sigmoid() * ((log_area - log_area.median()) / 2).exp().clamp(0.1, 10) + 1e-6
    return weights / weights.median()


def spatially_sorted(gaussians: Gaussians) -> Gaussians:
    """Sorts them so that each chunk is a leaf of a k-d tree. It then fits a small box, and compresses well."""
    order, means, pending = np.arange(len(gaussians)), gaussians.means.numpy(), [(0, len(gaussians))]
    while pending:
        first, end = pending.pop()
        rows = order[first:end]
        points = means[rows].T.copy()
        if len(rows) <= CHUNK:
            order[first:end] = rows[KDTree(points.T, leafsize=2).indices]
            continue
        middle = (len(rows) + 2 * CHUNK - 1) // (2 * CHUNK) * CHUNK
        order[first:end] = rows[np.argpartition(points[np.ptp(points, axis=1).argmax()], middle)]
        pending += (first, first + middle), (first + middle, end)
    return gaussians.map(lambda tensor: tensor.index_select(0, torch.from_numpy(order)))
