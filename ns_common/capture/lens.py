"""Turning photos taken through real lenses into pinhole photos."""

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from ns_common.camera import Camera
from ns_common.capture.photo import Photo

# OpenCV puts pixel centres at whole numbers.
_HALF_PIXEL = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])

NO_360 = (
    "Equirectangular photos are not supported. `ns-process-data images --camera-type equirectangular` cuts 360° "
    "photos into perspective views."
)


@dataclass(frozen=True)
class Lens:
    coefficients: tuple[float, ...]
    """In OpenCV's order: k1, k2, p1, p2, k3, and the rational k4, k5, k6; or k1 to k4 for a fisheye."""
    fisheye: bool = False

    @staticmethod
    def polynomial(k1: float, k2: float, k3: float, k4: float, p1: float, p2: float) -> "Lens":
        """nerfstudio's lens, whose k4 is the term in r⁸. OpenCV has none, so a rational lens is fitted to it."""
        if not k4 or not np.isfinite([k1, k2, k3, k4]).all():
            return Lens((k1, k2, p1, p2, k3, k4, 0.0, 0.0))
        powers = np.linspace(0, 1, 64)[:, None] ** np.arange(1, 5)
        excess = powers @ (k1, k2, k3, k4)
        terms = np.hstack([powers[:, :3], -(1 + excess[:, None]) * powers[:, :3]])
        k1, k2, k3, *below = np.linalg.lstsq(terms, excess, rcond=1e-5)[0].tolist()
        return Lens((k1, k2, p1, p2, k3, *below))

    @property
    def kind(self) -> str:
        return "pinhole" if self.is_pinhole else "fisheye (undistorted)" if self.fisheye else "OpenCV (undistorted)"

    @property
    def is_pinhole(self) -> bool:
        return not self.fisheye and not any(self.coefficients)

    def pinhole(self, camera: Camera) -> Camera:
        """A camera of the same size that sees only what `camera` saw through this lens."""
        if self.is_pinhole:
            return camera
        matrix = _rectified(self, _frame(camera)) + _HALF_PIXEL
        (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
        return replace(camera, fx=fx, fy=fy, cx=cx, cy=cy)

    def undistort(self, photo: Photo, camera: Camera) -> Photo:
        """The photo that `self.pinhole(camera)` would have taken."""
        if self.is_pinhole:
            return photo
        x, y = _maps(self, _frame(camera))
        return photo.resampled(lambda image: cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))

    def undistort_depth(self, depth: np.ndarray, camera: Camera) -> np.ndarray:
        """The same for depths on any grid. None are mixed, since that would put a surface in the air."""
        if self.is_pinhole:
            return depth
        depth = cv2.resize(depth, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
        return cv2.remap(depth, *_maps(self, _frame(camera)), cv2.INTER_NEAREST)


_Frame = tuple[tuple[tuple[float, ...], ...], tuple[int, int]]


def _frame(camera: Camera) -> _Frame:
    return tuple(map(tuple, camera.intrinsics - _HALF_PIXEL)), (camera.width, camera.height)


@lru_cache(maxsize=64)
def _rectified(lens: Lens, frame: _Frame) -> np.ndarray:
    matrix, coefficients, size = np.array(frame[0]), np.array(lens.coefficients), frame[1]
    if lens.fisheye:
        return cv2.fisheye.estimateNewCameraMatrixForUndistortRectify(matrix, coefficients, size, np.eye(3), balance=0)
    return cv2.getOptimalNewCameraMatrix(matrix, coefficients, size, 0)[0]


@lru_cache(maxsize=4)
def _maps(lens: Lens, frame: _Frame) -> tuple[np.ndarray, np.ndarray]:
    build = cv2.fisheye.initUndistortRectifyMap if lens.fisheye else cv2.initUndistortRectifyMap
    return build(
        np.array(frame[0]), np.array(lens.coefficients), np.eye(3), _rectified(lens, frame), frame[1], cv2.CV_32FC1
    )
