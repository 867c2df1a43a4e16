"""Proxy geometry: a coarse depth map for any camera, from the sparse points alone."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from ns_common.camera import Camera
from ns_common.capture.sparse_points import Points

_COLUMNS = 20
"""The cells across the depth map. Sparse points support no finer one."""
_ROWS = 14
"""The cells down it."""
_MAX_POINTS = 8000
"""The most points that it is made from, which is some 30 for each cell."""


@dataclass(frozen=True, eq=False)
class ProxyGeometry:
    """A smooth guess at the surface that one camera sees."""

    camera: Camera
    """The camera, resized to have a pixel for each cell."""
    disparity: Float[np.ndarray, "rows columns"]
    """The inverse z-depth, in the world's units."""

    def points(self) -> Points:
        """One point of the surface for each cell, spread out to the edges of the view."""
        corners = np.stack(np.meshgrid(np.linspace(0, _COLUMNS, _COLUMNS), np.linspace(0, _ROWS, _ROWS)), -1)
        return (self.camera.centre + self.camera.rays(corners) / self.disparity[..., None]).reshape(-1, 3)

    def visibility(self, points: Points) -> Float[np.ndarray, " n"]:
        """It is 1 for points that the camera is likely to see, and falls to 0 far behind the surface."""
        x, y, depth = self.camera.project(points)
        return 1 / (1 + (depth * sample(self.disparity, x, y) / 1.8).clip(0, 10) ** 6)

    def disparity_at(self, part: Camera) -> Float[np.ndarray, "height width"]:
        """The inverse depth at each pixel of `part`, which is this camera cropped or resized."""
        x, y, _ = self.camera.project(
            part.centre + part.rays(part.pixel_centres()).reshape(-1, 3) / self.disparity.mean()
        )
        return sample(self.disparity, *(values.reshape(part.height, -1) for values in (x, y)))


def proxy_geometry(camera: Camera, sparse_points: Points) -> ProxyGeometry:
    """Blurs the sparse points' log depths across the image. Nearer points weigh more, since they hide the others."""
    sparse_points = sparse_points[:: 1 + len(sparse_points) // _MAX_POINTS]
    x, y, depth = camera.resized(1, 1).project(sparse_points)
    typical = np.median(np.linalg.norm(sparse_points - camera.centre, axis=1)) + 1e-30
    inside = np.minimum(np.minimum(x, 1 - x), np.minimum(y, 1 - y))
    shown = (inside > 0) & (depth > 0)
    disparity = (typical / depth[shown]).clip(1e-3, 20)
    weight = disparity * (20 * inside[shown]).clip(max=1)
    cells = (y[shown] * 4 * _ROWS).astype(int) * 4 * _COLUMNS + (x[shown] * 4 * _COLUMNS).astype(int)

    def smoothed(values: np.ndarray) -> np.ndarray:
        grid = np.bincount(cells, values, 16 * _ROWS * _COLUMNS).reshape(4 * _ROWS, -1).astype(np.float64)
        blurred = cv2.GaussianBlur(grid, (0, 0), 3) + 0.02 * cv2.blur(grid, (31, 31)) + 1e-3 * grid.mean()
        return cv2.resize(blurred, (_COLUMNS, _ROWS), interpolation=cv2.INTER_AREA)

    mean = np.exp(smoothed(weight * np.log(disparity)) / (smoothed(weight) + 1e-9))
    return ProxyGeometry(camera.resized(_COLUMNS, _ROWS), mean / typical)


def sample(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Samples an image bilinearly at these pixel coordinates, and replicates its border."""
    across, down = (np.atleast_2d(values.clip(-1, 1e4) - 0.5).astype(np.float32) for values in (x, y))
    return cv2.remap(image, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).reshape(
        x.shape + image.shape[2:]
    )
