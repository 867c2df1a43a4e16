"""Checking that a capture's points lie in the same coordinates as its cameras."""

from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from ns_common.camera import centres
from ns_common.capture import Capture
from ns_common.capture.sparse_points import triangulate
from ns_common.errors import UserError

_ENOUGH = 50
_SAMPLE, _VIEWS = 200_000, 8
_SURE_CORRELATION = 0.5
_LEAST_MATCHED = 0.2


def check_points(capture: Capture, where: Path) -> None:
    """Points that have the photos' colours pass at once. Others must lie near features matched between photos."""
    stride = 1 + len(capture.points) // _SAMPLE
    points, colours = capture.points[::stride].astype(np.float64), capture.point_colours[::stride]
    if len(points) < _ENOUGH:
        return
    views = range(0, len(capture.cameras), 1 + len(capture.cameras) // _VIEWS)
    if not any(camera.depths_in_view(points[:: 1 + len(points) // 2000]).any() for camera in capture.cameras):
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
    camera = capture.cameras[view]
    seen = camera.depths_in_view(points) > 0
    x, y, _ = camera.project(points[seen]).astype(int)
    pair = np.stack([capture.photos[view].pixels.numpy()[y, x, :3].sum(1), colours[seen].sum(1)]).astype(float)
    return float(np.corrcoef(pair)[0, 1]) if seen.sum() >= _ENOUGH and pair.std(1).min() > 0 else 0.0


def _lie_near(points: np.ndarray, features: np.ndarray, eyes: np.ndarray) -> bool:
    if len(features) < _ENOUGH:
        return True
    tree, depth = cKDTree(points), np.median(cKDTree(eyes).query(features)[0])
    spacing = np.median(tree.query(points[:: 1 + len(points) // 2000], k=2)[0][:, 1])
    reach = np.clip(2 * spacing, 0.01 * depth, 0.1 * depth)
    return bool((tree.query(features)[0] < reach).mean() > _LEAST_MATCHED)
