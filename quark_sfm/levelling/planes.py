"""Finding the large planes among sparse points, one of which may be the ground."""

import numpy as np
from jaxtyping import Float

_MAX_POINTS = 4000
"""A random sample of this many points measures a plane's share of them to about 1%."""
_TRIALS = 1500
"""RANSAC's samples for each plane. One of them lies on a plane of the least share with a probability of 99%."""
_MAX_PLANES = 3
"""Enough to reach the ground after two walls that have more points."""
_MIN_SHARE = 0.15
"""The least share of the points that makes a plane. A slice through clutter holds fewer."""
_TOLERANCE = 0.01
"""How far a point may be from its plane, as a share of the points' median distance from the nearest camera."""
_MAX_CAMERAS = 200
"""That distance is measured to at most this many cameras."""


def plane_normals(points: Float[np.ndarray, "n 3"], centres: Float[np.ndarray, "c 3"]) -> Float[np.ndarray, "p 3"]:
    """Returns the unit normals, towards the cameras at `centres`, of the planes that have them all on one side."""
    rng = np.random.default_rng(0)
    points, centres = rng.permutation(points)[:_MAX_POINTS], rng.permutation(centres)[:_MAX_CAMERAS]
    tolerance = _TOLERANCE * np.median(np.linalg.norm(points[:, None] - centres, axis=2).min(1))
    min_inliers, normals = max(3, _MIN_SHARE * len(points)), []
    for _ in range(_MAX_PLANES):
        if len(points) < min_inliers:
            break
        a, b, c = points[rng.integers(len(points), size=(3, _TRIALS))]
        trials = np.cross(b - a, c - a)
        inliers = np.abs(points @ trials.T - (a * trials).sum(1)) < tolerance * np.linalg.norm(trials, axis=1)
        on_plane = inliers[:, inliers.sum(0).argmax()]
        if on_plane.sum() < min_inliers:
            break
        middle = points[on_plane].mean(0)
        normal = np.linalg.svd(points[on_plane] - middle, full_matrices=False)[2][2]
        sides = np.sign((centres - middle) @ normal)
        if (sides == sides[0]).all():
            normals.append(normal * sides[0])
        points = points[~on_plane]
    return np.array(normals).reshape(-1, 3)
