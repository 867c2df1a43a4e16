"""Lens models, and undistorting the photos taken through them into pinhole photos."""

from __future__ import annotations

import ctypes
import signal
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float

from ns_common.camera import Camera
from ns_common.capture.photo import Photo

Coordinates = Float[np.ndarray, "height width"]
"""These are the x or the y at which each undistorted pixel lies in the photo, in OpenCV's convention."""

NO_360 = (
    "Equirectangular photos are not supported. `ns-process-data images --camera-type equirectangular` cuts 360° "
    "photos into perspective views."
)
"""Every layout refuses 360° photos with this message."""

RATIONAL = "FULL_OPENCV"
"""This model's coefficients are k1, k2, p1, p2, k3, k4, k5 and k6. It includes the plain radial and tangential ones."""
FISHEYE = "OPENCV_FISHEYE"
"""This model's coefficients are k1 to k4. With all of them 0, it is the equidistant fisheye."""
FISHEYE_624 = "RAD_TAN_THIN_PRISM_FISHEYE"
"""This is COLMAP's name for nerfstudio's FISHEYE624: six radial, two tangential and four thin-prism coefficients."""

_LEAST_RESOLUTION = {RATIONAL: 0.5, FISHEYE: 0.75}
"""OpenCV shortens the focal length until the whole field of view fits. It may go down to this share of the lens's own.

A fisheye's share falls towards 0 as its field nears 180°. The limit leaves ScanNet++'s, at 0.79, as OpenCV fits it.
Other lenses' limit is lower, to catch little but OpenCV's failures to invert their polynomial.
"""
_HALF_PIXEL = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
"""OpenCV puts pixel centres at whole numbers, so its intrinsic matrix is ours less this."""
_FRAME_TOLERANCE = 1.0
"""A pixel may lie so many pixels past the frame's outermost ones unmasked. OpenCV's fit overshoots by a fraction."""
_FOLD_STRIDE = 8
"""A fold in a distortion map is first looked for at one pixel in so many, along each axis, since few maps have one."""
_KEPT_MAPS = 4
"""So many cameras' distortion maps stay in memory. Each takes 8 bytes a pixel."""
_KEPT_FITS = 64
"""So many cameras' undistorted intrinsics stay in memory, so that the frames of one camera share one fit."""


@dataclass(frozen=True)
class Lens:
    """The distortion of a camera's lens. The focal length and the principal point are the camera's."""

    coefficients: tuple[float, ...]
    """These are the model's parameters after the focal length and the principal point, in COLMAP's order."""
    model: str = RATIONAL
    """This is COLMAP's name for the model. OpenCV undistorts RATIONAL and FISHEYE, and pycolmap any other."""
    crop_radius: float | None = None
    """If there is one, only a circle round the photo's centre counts. This is its radius over the longer side."""

    @staticmethod
    def polynomial(k1: float, k2: float, k3: float, k4: float, p1: float, p2: float) -> Lens:
        """Makes nerfstudio's lens, whose k4 is the term in r⁸. OpenCV has none, so a rational lens is fitted to it."""
        if not k4 or not np.isfinite([k1, k2, k3, k4]).all():
            return Lens((k1, k2, p1, p2, k3, k4, 0.0, 0.0))
        powers = np.linspace(0, 1, 64)[:, None] ** np.arange(1, 5)
        excess = powers @ (k1, k2, k3, k4)
        terms = np.hstack([powers[:, :3], -(1 + excess[:, None]) * powers[:, :3]])
        k1, k2, k3, *denominator = np.linalg.lstsq(terms, excess, rcond=1e-5)[0].tolist()
        return Lens((k1, k2, p1, p2, k3, *denominator))

    def with_crop_radius(self, radius: float | None, camera: Camera) -> Lens:
        """Applies nerfstudio's `fisheye_crop_radius`, which only fisheyes have.

        It is in the camera's pixels. The Eyeful Tower data set gives a share of the longer side instead.
        """
        if radius is None or not self.is_fisheye:
            return self
        if not (radius := float(radius)) > 0:
            raise ValueError(f"fisheye_crop_radius must be above 0, not {radius}")
        return replace(self, crop_radius=radius if radius < 1 else radius / max(camera.width, camera.height))

    @property
    def kind(self) -> str:
        """This names the lens in a capture's summary."""
        if self.is_pinhole:
            return "pinhole"
        return f"{'fisheye' if self.is_fisheye else 'OpenCV' if self.model == RATIONAL else self.model} (undistorted)"

    @property
    def is_fisheye(self) -> bool:
        return "FISHEYE" in self.model

    @property
    def is_pinhole(self) -> bool:
        return self.model == RATIONAL and not any(self.coefficients)


class Undistortion:
    """Turns what `camera` saw through `lens` into what `pinhole`, a camera of the same size, would have seen.

    The pinhole camera has the widest view that the photo fills, unless that would cost its centre too much resolution.
    It then keeps the lens's own focal length, which crops the rim away. Pixels that the lens never saw are masked.
    With `crop` off, OpenCV's widest view is always taken and nothing is masked, as runs of format 1 were trained.
    """

    def __init__(self, lens: Lens, camera: Camera, crop: bool = True) -> None:
        self.camera = self.pinhole = camera
        self._key: _Key | None = None
        if not lens.is_pinhole:
            matrix = tuple(map(tuple, camera.intrinsics - _HALF_PIXEL))
            self._key = _Key(lens, matrix, (camera.width, camera.height), crop)
            (fx, _, cx), (_, fy, cy), _ = (_pinhole_matrix(self._key) + _HALF_PIXEL).tolist()
            self.pinhole = replace(camera, fx=fx, fy=fy, cx=cx, cy=cy)

    def photo(self, photo: Photo) -> Photo:
        if self._key is None:
            return photo
        x, y, seen = _maps(self._key)
        photo = photo.resampled(lambda image: cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
        if seen is None:
            return photo
        mask = torch.from_numpy(seen)
        return Photo(photo.pixels, mask if photo.mask is None else mask & photo.mask)

    def depth(self, depth: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "height width"]:
        """Undistorts depths on any grid. None are blended, since that would put a surface in the air."""
        if self._key is None:
            return depth
        x, y, seen = _maps(self._key)
        depth = cv2.resize(depth, self._key.size, interpolation=cv2.INTER_NEAREST_EXACT)
        depth = cv2.remap(depth, x, y, cv2.INTER_NEAREST)
        return depth if seen is None else depth * seen


@dataclass(frozen=True)
class _Key:
    """All that an undistortion depends on, in a form that can be hashed, so that frames share their maps."""

    lens: Lens
    matrix: tuple[tuple[float, ...], ...]
    """This is the intrinsic matrix, in OpenCV's convention."""
    size: tuple[int, int]
    crop: bool


@lru_cache(_KEPT_FITS)
def _pinhole_matrix(key: _Key) -> Float[np.ndarray, "3 3"]:
    own, coefficients, model = np.array(key.matrix), np.array(key.lens.coefficients, float), key.lens.model
    if model == FISHEYE:
        fit = cv2.fisheye.estimateNewCameraMatrixForUndistortRectify(own, coefficients, key.size, np.eye(3), balance=0)
    elif model == RATIONAL:
        fit = cv2.getOptimalNewCameraMatrix(own, coefficients, key.size, 0)[0]
    else:
        _pycolmap()  # Now, before several threads read photos.
        return own
    resolution = (fit.diagonal() / own.diagonal())[:2].min()
    return fit if not key.crop or (np.isfinite(fit).all() and resolution >= _LEAST_RESOLUTION[model]) else own


@lru_cache(_KEPT_MAPS)
def _maps(key: _Key) -> tuple[Coordinates, Coordinates, Bool[np.ndarray, "height width"] | None]:
    """Finds where each undistorted pixel lies in the photo, and which ones the lens saw, if it did not see them all."""
    own, pinhole, model = np.array(key.matrix), _pinhole_matrix(key), key.lens.model
    if model in (FISHEYE, RATIONAL):
        build = cv2.fisheye.initUndistortRectifyMap if model == FISHEYE else cv2.initUndistortRectifyMap
        x, y = build(own, np.array(key.lens.coefficients, float), np.eye(3), pinhole, key.size, cv2.CV_32FC1)
    else:
        x, y = _colmap_maps(key, pinhole)
    if not key.crop:
        return x, y, None
    width, height = key.size
    across, down = np.abs(x - (width - 1) / 2), np.abs(y - (height - 1) / 2)
    seen = (across <= (width - 1) / 2 + _FRAME_TOLERANCE) & (down <= (height - 1) / 2 + _FRAME_TOLERANCE)
    if key.lens.crop_radius is not None:
        seen &= np.hypot(across, down) <= key.lens.crop_radius * max(key.size)
    if min(key.size) > 1:
        seen &= _before_any_fold(x, y, pinhole[:2, 2])
    return x, y, None if seen.all() else seen


def _before_any_fold(x: Coordinates, y: Coordinates, principal_point: np.ndarray) -> np.ndarray | bool:
    """Finds the region round the principal point in which the map is one to one.

    Beyond the field that it was calibrated on, a polynomial turns back, and would show the scene again, mirrored.
    """
    rows, columns = (np.unique(np.r_[:size:_FOLD_STRIDE, size - 1]) for size in x.shape)
    if _keeps_orientation(x[np.ix_(rows, columns)], y[np.ix_(rows, columns)]).all():
        return True
    regions = cv2.connectedComponents(_keeps_orientation(x, y).astype(np.uint8), connectivity=4)[1]
    row, column = np.clip(principal_point[::-1], 0, np.subtract(x.shape, 1)).astype(int)
    return regions == regions[row, column]


def _keeps_orientation(x: Coordinates, y: Coordinates) -> Bool[np.ndarray, "height width"]:
    """Says where the determinant of the map's Jacobian is positive."""
    (x_down, x_across), (y_down, y_across) = np.gradient(x), np.gradient(y)
    return x_across * y_down > x_down * y_across


def _colmap_maps(key: _Key, pinhole: Float[np.ndarray, "3 3"]) -> tuple[Coordinates, Coordinates]:
    """Projects each pixel's ray with pycolmap. A ray that the model cannot project lands far outside the photo."""
    (fx, _, cx), (_, fy, cy), _ = key.matrix
    width, height = key.size
    camera = _pycolmap().Camera(
        model=key.lens.model, width=width, height=height, params=[fx, fy, cx, cy, *key.lens.coefficients]
    )
    pixels = np.stack([*np.meshgrid(np.arange(width), np.arange(height)), np.ones((height, width))], -1)
    found = camera.img_from_cam(pixels.reshape(-1, 3) @ np.linalg.inv(pinhole).T)
    x, y = np.ascontiguousarray(np.nan_to_num(found, nan=-max(key.size)).T, np.float32).reshape(2, height, width)
    return x, y


@cache
def _pycolmap() -> Any:
    """Imports pycolmap, and takes back SIGTERM, for which its logging library installs a handler that aborts.

    Training must save on that signal. Python's C API is used because `signal.signal` works only in the main thread.
    """
    get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
    handler = get_handler(signal.SIGTERM)
    import pycolmap

    set_handler(signal.SIGTERM, handler)
    return pycolmap
