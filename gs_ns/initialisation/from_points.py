"""Seeds on sparse points, as in section 5.1 of the paper, and random points for a capture that has none."""

import numpy as np
import torch
from jaxtyping import Float, UInt8
from scipy.spatial import KDTree

from gs_ns.gaussians import SH_DC, Gaussians, logit
from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.sparse_points import Points, depth_range
from ns_common.errors import UserError

_OPACITY = 0.1
"""A seed's opacity, as in the authors' code."""
_NEIGHBOURS = 3
"""The nearest points whose distances give a seed's size, as in the paper."""
_LEAST_SQUARED_SCALE = 1e-7
"""The least variance of a seed, in squared extents. Points that coincide would otherwise have no size."""
_SEEDED_VIEWS = 256
"""The most photos that random points are drawn from, so that a large capture need not be loaded whole."""


def from_points(
    points: Points, colours: UInt8[np.ndarray, "n 3"], extent: float, opacity: float = _OPACITY
) -> Gaussians:
    """An isotropic Gaussian on each point, as large as the RMS distance to its nearest neighbours.

    The rows are in the order of a k-d tree, so that neighbours in space are near in memory.
    """
    tree = KDTree(points, balanced_tree=False)
    points, colours = points[tree.indices], colours[tree.indices]
    distances = tree.query(points, _NEIGHBOURS + 1, workers=torch.get_num_threads())[0][:, 1:]
    squared = np.square(np.minimum(distances, extent)).mean(1).clip(min=_LEAST_SQUARED_SCALE * extent**2)
    count = len(points)
    arrays = (
        points,
        np.repeat(0.5 * np.log(squared)[:, None], 3, 1),
        np.tile([1, 0, 0, 0], (count, 1)),
        np.full(count, logit(opacity)),
        (colours[:, None] / 255 - 0.5) / SH_DC,
    )
    return Gaussians(*(torch.tensor(array, dtype=torch.float32) for array in arrays))


def random_points(
    capture: Capture, sparse_points: Points, count: int, rng: np.random.Generator
) -> tuple[Points, UInt8[np.ndarray, "n 3"]]:
    """Points behind random pixels, in those pixels' colours, as deep as the sparse points that show beside them."""
    views = rng.permutation(len(capture.cameras))[:_SEEDED_VIEWS]
    points, colours = [], []
    for view, share in zip(views, np.array_split(np.arange(count), len(views)), strict=True):
        camera, photo = capture.cameras[view], capture.photos[view]
        usable = (
            photo.pixels[..., 3] > 0 if photo.has_alpha else torch.ones(camera.height, camera.width, dtype=torch.bool)
        )
        candidates = np.flatnonzero(usable if photo.mask is None else usable & photo.mask)
        if len(candidates):
            y, x = np.divmod(rng.choice(candidates, len(share)), camera.width)
            rays = camera.rays(np.stack([x, y], 1) + 0.5)
            points.append(camera.centre + rays * _guess_depths(camera, rays, sparse_points)[:, None])
            colours.append(photo.pixels.numpy()[y, x, :3])
    if not points:
        raise UserError("Every pixel of the training photos is masked or transparent.")
    return np.concatenate(points), np.concatenate(colours)


def _guess_depths(camera: Camera, rays: Points, sparse_points: Points) -> Float[np.ndarray, " n"]:
    """For each ray, the depth of the sparse point that lies nearest to it in the image.

    Seeds at random depths would fill the air with a fog that is slow to clear.
    """
    depths = camera.depths_in_view(sparse_points)
    seen = depths > 0
    if not seen.any():
        return np.geomspace(*depth_range(camera, sparse_points), len(rays))
    return depths[seen][KDTree((sparse_points[seen] - camera.centre) / depths[seen, None]).query(rays)[1]]
