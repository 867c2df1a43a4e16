"""Where a capture's scene lies: its SfM points, or else points triangulated from its photos."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float

from ns_common.camera import Camera, centres
from ns_common.capture import Capture
from ns_common.rendering import BLACK

Points = Float[np.ndarray, "n 3"]

_ENOUGH = 16
"""Fewer points than this do not give a range of depths."""
_MOST = 40_000
"""A larger cloud is thinned to at most so many points, since every view projects them all."""
_GUESSES = 251
"""With nothing to go by, each camera gets so many points. It is prime, so that thinning keeps every depth."""
_GUESSED_DEPTHS = 0.25, 8
"""Guessed points lie between these multiples of the capture's extent from their camera."""
_MATCHED_VIEWS = 64
"""Features are matched among at most so many views, which bounds the time that a large capture takes."""
_MATCHED_SIDE = 640
"""Photos are shrunk to this side, in pixels, before features are found. Only rough depths are needed."""
_FEATURES = 1500
"""So many SIFT features are kept in each photo, since matching takes time in proportion to their square."""
_MATCH_RATIO = 0.75
"""A match's descriptor distance must be under this share of the next best's. This is Lowe's ratio test."""
_LEAST_BASELINE = 0.02
"""Two views are matched only if they stand this share of the capture's extent apart."""
_OTHER_INSTANT = 10
"""This is added to the distance between views of different instants, so that views of the same one come first."""
_LEAST_PARALLAX = np.radians(1)
"""Rays that meet at a smaller angle than this, in radians, give too uncertain a depth."""
_LARGEST_GAP = 1.5
"""Matched rays must pass within so many pixels of each other, or the match is false."""
_RANGE_QUANTILES = 0.005, 0.995
"""A view's depth range runs between these quantiles of its points' depths, which leaves out stray points."""
_RANGE_MARGINS = 0.9, 1.1
"""The range's ends are then multiplied by these, since surfaces reach a little past their points."""
_LEAST_NEAR = 1e-3
"""The near depth is at least this share of the far one, so that disparities stay finite."""


@lru_cache(1)
def find_sparse_points(capture: Capture) -> Points:
    """Gives a sample of the scene's surfaces. If the photos share no features, it is a guess from the cameras."""
    points = capture.points if len(capture.points) >= _ENOUGH else triangulate(capture)
    if len(points) < _ENOUGH:
        rng = np.random.default_rng(0)
        depths = capture.extent * np.geomspace(*_GUESSED_DEPTHS, _GUESSES)[:, None]
        rays = (camera.resized(1, 1).rays(rng.random((_GUESSES, 2))) for camera in capture.cameras)
        points = (centres(capture.cameras)[:, None] + depths * np.stack(list(rays))).reshape(-1, 3)
    return points[:: 1 + len(points) // _MOST].astype(np.float64)


def depth_range(camera: Camera, sparse_points: Points) -> tuple[float, float]:
    """Gives near and far z-depths that hold what the camera sees, stray points aside."""
    depths = camera.depths_in_view(sparse_points)
    depths = depths[depths > 0]
    if len(depths) < _ENOUGH:
        depths = np.linalg.norm(sparse_points - camera.centre, axis=1)
    near, far = np.quantile(depths, _RANGE_QUANTILES) * _RANGE_MARGINS
    return float(max(near, _LEAST_NEAR * far)), float(far)


def triangulate(capture: Capture) -> Points:
    """Matches SIFT features between each view and two near it that stand apart from it."""
    chosen = range(0, len(capture.cameras), 1 + len(capture.cameras) // _MATCHED_VIEWS)
    cameras, pixels, descriptors = zip(*(_features(capture, index) for index in chosen), strict=True)
    positions, axes = centres(cameras), np.stack([camera.pose[:3, 2] for camera in cameras])
    times, found = np.array([camera.time or 0 for camera in cameras]), [np.zeros((0, 3))]
    for a, camera in enumerate(cameras):
        apart = np.linalg.norm(positions - camera.centre, axis=1) / capture.extent
        order = np.argsort(apart + np.linalg.norm(axes - axes[a], axis=1) + _OTHER_INSTANT * (times != times[a]))
        for b in order[apart[order] > _LEAST_BASELINE][:2]:
            if min(len(pixels[a]), len(pixels[b])) < 2:
                continue
            matches = cv2.BFMatcher().knnMatch(descriptors[a], descriptors[b], k=2)
            pairs = [(m.queryIdx, m.trainIdx) for m, other in matches if m.distance < _MATCH_RATIO * other.distance]
            if pairs:
                first, second = np.array(pairs).T
                found.append(_intersect(camera, pixels[a][first], cameras[b], pixels[b][second]))
    return np.concatenate(found)


def _features(capture: Capture, index: int) -> tuple[Camera, np.ndarray, np.ndarray]:
    """Gives a view's shrunk camera, and the positions and descriptors of its SIFT features."""
    camera = capture.cameras[index].within_side(_MATCHED_SIDE)
    photo = capture.photos[index].resized(camera.width, camera.height)
    grey = (photo.over(BLACK).mean(0) * 255).byte().numpy(force=True)
    mask: Any = None if photo.mask is None else photo.mask.byte().numpy(force=True)  # OpenCV's stubs lack None.
    keypoints, descriptors = cv2.SIFT.create(_FEATURES).detectAndCompute(grey, mask)
    return camera, np.array([keypoint.pt for keypoint in keypoints]) + 0.5, descriptors


def _intersect(a: Camera, in_a: np.ndarray, b: Camera, in_b: np.ndarray) -> Points:
    """Triangulates the matches whose rays nearly meet, in front of both cameras."""
    u, v = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (a.rays(in_a), b.rays(in_b)))
    baseline, cosine = b.centre - a.centre, (u * v).sum(1)
    sine2 = np.maximum(1 - cosine**2, 1e-12)
    s, t = (u - cosine[:, None] * v) @ baseline / sine2, (cosine[:, None] * u - v) @ baseline / sine2
    points = a.centre + s[:, None] * u
    gap = np.linalg.norm(points - b.centre - t[:, None] * v, axis=1)
    return points[(sine2 > _LEAST_PARALLAX**2) & (t > 0) & (gap * a.fx < _LARGEST_GAP * s)]
