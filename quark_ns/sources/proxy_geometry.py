"""A first guess at what a camera sees, from the sparse points alone."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from ns_common.camera import Camera
from ns_common.capture.sparse_points import Points

_COLUMNS, _ROWS = 20, 14
_MOST_POINTS = 8000


@dataclass(frozen=True, eq=False)
class RoughSurface:
    camera: Camera
    """With a pixel for each cell."""
    disparity: Float[np.ndarray, "rows columns"]

    def points(self) -> Points:
        """One in each cell, spread out to the edges of the view."""
        corners = np.stack(np.meshgrid(np.linspace(0, _COLUMNS, _COLUMNS), np.linspace(0, _ROWS, _ROWS)), -1)
        return (self.camera.centre + self.camera.rays(corners) / self.disparity[..., None]).reshape(-1, 3)

    def clearness(self, points: Points) -> Float[np.ndarray, " n"]:
        """1 for points that the camera is likely to see, falling to 0 far behind the surface."""
        x, y, depth = self.camera.project(points)
        return 1 / (1 + (depth * sample(self.disparity, x, y) / 1.8).clip(0, 10) ** 6)

    def seen_by(self, part: Camera) -> Float[np.ndarray, "height width"]:
        """The disparity at the pixels of a crop of the camera."""
        x, y, _ = self.camera.project(
            part.centre + part.rays(part.pixel_centres()).reshape(-1, 3) / self.disparity.mean()
        )
        return sample(self.disparity, *(values.reshape(part.height, -1) for values in (x, y)))


def rough_surface(camera: Camera, sparse_points: Points) -> RoughSurface:
    """A blur of the sparse points' depths that favours the nearer, which hide the others."""
    sparse_points = sparse_points[:: 1 + len(sparse_points) // _MOST_POINTS]
    x, y, depth = camera.resized(1, 1).project(sparse_points)
    typical = np.median(np.linalg.norm(sparse_points - camera.centre, axis=1)) + 1e-30
    inside = np.minimum(np.minimum(x, 1 - x), np.minimum(y, 1 - y))
    shown = (inside > 0) & (depth > 0)
    disparity = (typical / depth[shown]).clip(1e-3, 20)
    weight = disparity * (20 * inside[shown]).clip(max=1)
    cells = (y[shown] * 4 * _ROWS).astype(int) * 4 * _COLUMNS + (x[shown] * 4 * _COLUMNS).astype(int)

    def spread(values: np.ndarray) -> np.ndarray:
        grid = np.bincount(cells, values, 16 * _ROWS * _COLUMNS).reshape(4 * _ROWS, -1).astype(np.float64)
        blurred = cv2.GaussianBlur(grid, (0, 0), 3) + 0.02 * cv2.blur(grid, (31, 31)) + 1e-3 * grid.mean()
        return cv2.resize(blurred, (_COLUMNS, _ROWS), interpolation=cv2.INTER_AREA)

    mean = np.exp(spread(weight * np.log(disparity)) / (spread(weight) + 1e-9))
    return RoughSurface(camera.resized(_COLUMNS, _ROWS), mean / typical)


def sample(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Bilinear, with the edges drawn out."""
    across, down = (np.atleast_2d(values.clip(-1, 1e4) - 0.5).astype(np.float32) for values in (x, y))
    return cv2.remap(image, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).reshape(
        x.shape + image.shape[2:]
    )
