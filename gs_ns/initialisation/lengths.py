"""The lengths that a run takes from its capture: the scene's extent, and the near plane."""

import numpy as np
from scipy.spatial import KDTree

from ns_common.camera import centres
from ns_common.capture import Capture
from ns_common.capture.sparse_points import find_sparse_points

_MAX_DISTANCE = 6.0
"""The farthest that a scene may lie from its cameras, in extents.

Orbits and rooms lie at up to 1, and forward-facing captures at 2 to 5, where a larger extent is no better on average.
"""
_NEAR = 0.04
"""The near plane, in extents. It is the paper's 0.2 at the scale that COLMAP gives a scene."""
_CLEARANCE_NEIGHBOUR = 10
"""A camera's clearance is its distance from the sparse point of this rank, so that stray points do not count."""


def scene_extent(capture: Capture) -> float:
    """The length that scales the positions' learning rate and the limits on the Gaussians' sizes.

    It is the cameras' spread, as in the paper, unless they stand so close together that this says nothing of the
    scene. Then it follows the sparse points' median distance from the nearest camera.
    """
    distances = KDTree(centres(capture.cameras)).query(find_sparse_points(capture))[0]
    return max(capture.extent, float(np.median(distances)) / _MAX_DISTANCE)


def near_plane(capture: Capture, extent: float) -> float:
    """A share of the extent, but at most half of the cameras' usual clearance from the scene.

    A long walk has a large extent, yet passes close to what it shows.
    """
    clearances = KDTree(find_sparse_points(capture)).query(centres(capture.cameras), [_CLEARANCE_NEIGHBOUR])[0]
    return min(_NEAR * extent, 0.5 * float(np.median(clearances)))
