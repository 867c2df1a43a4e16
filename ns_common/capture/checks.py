"""Checking that a capture's cameras are possible, and that its sparse points lie in the same coordinates."""

from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from ns_common.camera import Camera, centres
from ns_common.capture import Capture
from ns_common.capture.lens import Lens
from ns_common.capture.sparse_points import triangulate
from ns_common.errors import UserError
from ns_common.limits import require_at_most

_SINGULAR = 1e-6
"""A pose is singular if its rotation's determinant is at most this share of the cube of its largest entry."""
_ENOUGH = 50
"""Fewer points than this are no evidence either way."""
_MOST_POINTS = 200_000
"""A larger cloud is thinned to about so many points, so that the check stays quick."""
_FEW_POINTS = 2000
"""So many points are enough to find whether any is seen, or how far apart they lie."""
_VIEWS = 8
"""The points' colours are compared with up to so many photos."""
_SURE_CORRELATION = 0.5
"""Points whose brightness correlates better than this with the photos' must be in the right place."""
_LEAST_MATCHED = 0.2
"""More than this share of the triangulated features must have a point near them. Many features are false matches."""
_LEAST_REACH = 0.01
"""A point is near a feature within twice the points' spacing, but always within this share of the scene's depth."""

_MOST_REACH = 0.1
"""It is never near beyond this share, or a very sparse cloud would pass wherever it lay."""


def check_camera(camera: Camera, lens: Lens, photo: Path) -> None:
    """Refuses a camera or a lens with which nothing could be drawn."""
    axes = camera.pose[:3, :3]
    if not np.isfinite(camera.pose).all() or abs(np.linalg.det(axes)) <= _SINGULAR * np.abs(axes).max() ** 3:
        raise UserError(f"The pose of {photo} is singular or not finite.")
    if not (np.isfinite(camera.intrinsics).all() and min(camera.fx, camera.fy, camera.width, camera.height) > 0):
        raise UserError(f"The camera of {photo} has no usable focal length, principal point or size.")
    if not np.isfinite([*lens.coefficients, camera.time or 0]).all():
        raise UserError(f"The distortion coefficients or the time of {photo} are not finite.")
    require_at_most("pixels", camera.width * camera.height, f"The camera of {photo}")


def check_points(capture: Capture, where: Path) -> None:
    """Refuses sparse points that are in other coordinates than the cameras.

    Points that have the photos' colours pass at once. Others must lie near features matched between the photos.
    """
    stride = 1 + len(capture.points) // _MOST_POINTS
    points, colours = capture.points[::stride].astype(np.float64), capture.point_colours[::stride]
    if len(points) < _ENOUGH:
        return
    views = range(0, len(capture.cameras), 1 + len(capture.cameras) // _VIEWS)
    if not any(camera.depths_in_view(points[:: 1 + len(points) // _FEW_POINTS]).any() for camera in capture.cameras):
        cause = "no camera sees them"
    elif np.median([_correlation(capture, view, points, colours) for view in views]) > _SURE_CORRELATION or _lie_near(
        points, triangulate(capture), centres(capture.cameras)
    ):
        return
    else:
        cause = "they are not where the photos' features are"
    raise UserError(
        f"The points of {where} are not in the same coordinates as its cameras: {cause}. "
        "Export both from one reconstruction, or take the points out of the capture."
    )


def _correlation(capture: Capture, view: int, points: np.ndarray, colours: np.ndarray) -> float:
    """Correlates the points' brightness with that of the pixels on which they fall in one photo."""
    camera = capture.cameras[view]
    seen = camera.depths_in_view(points) > 0
    x, y, _ = camera.project(points[seen]).astype(int)
    pair = np.stack([capture.photos[view].pixels.numpy()[y, x, :3].sum(1), colours[seen].sum(1)]).astype(float)
    return float(np.corrcoef(pair)[0, 1]) if seen.sum() >= _ENOUGH and pair.std(1).min() > 0 else 0.0


def _lie_near(points: np.ndarray, features: np.ndarray, camera_centres: np.ndarray) -> bool:
    """Says whether enough of the triangulated features have a point near them, or there are too few to tell."""
    if len(features) < _ENOUGH:
        return True
    tree, depth = cKDTree(points), np.median(cKDTree(camera_centres).query(features)[0])
    spacing = np.median(tree.query(points[:: 1 + len(points) // _FEW_POINTS], k=2)[0][:, 1])
    reach = np.clip(2 * spacing, _LEAST_REACH * depth, _MOST_REACH * depth)
    return bool((tree.query(features)[0] < reach).mean() > _LEAST_MATCHED)
