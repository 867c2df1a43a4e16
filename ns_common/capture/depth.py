"""Reading and checking depth images, such as a phone's LiDAR saves."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.photo_files import opened
from ns_common.errors import UserError

_UNITS_APART = 3.0
"""Depths that differ from the points' by this factor are in another unit. Feet and metres are the nearest pair."""
_SHAPE_TOLERANCE = 0.03
"""A depth image's aspect ratio may differ from its photo's by this share, since sensors' grids are coarse."""
_COMPARED_POINTS = 5000
"""About so many sparse points are compared with each depth image."""


def read_depth(path: Path, camera: Camera) -> Float[np.ndarray, "rows columns"]:
    """Reads z-depths in the file's own units, with 0 where nothing was measured."""
    if path.suffix.lower() == ".npy":
        try:
            values = np.load(path, mmap_mode="r").squeeze()
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"Cannot read {path}: {error}") from error
    else:
        with opened(path) as image:
            values = np.asarray(image)
    if values.ndim != 2 or values.dtype == np.uint8:
        raise UserError(f"{path} is a picture of depth. Depth needs one channel of 16 bits or of floats.")
    if abs(values.shape[1] * camera.height / (values.shape[0] * camera.width) - 1) > _SHAPE_TOLERANCE:
        raise UserError(
            f"{path} is {values.shape[1]}×{values.shape[0]}, but its camera is {camera.width}×{camera.height}."
        )
    return np.nan_to_num(values.astype(np.float32), posinf=0).clip(min=0)


def check_depths(capture: Capture) -> None:
    """Reads every depth image, and refuses them if they are not in the units of the poses."""
    if not capture.depths:
        raise UserError("depth-loss-mult needs depth images, and no frame of this capture has a depth_file_path.")
    ratios, points = [], capture.points[:: 1 + len(capture.points) // _COMPARED_POINTS]
    for camera, depth in zip(capture.cameras, capture.depths, strict=True):
        if depth is not None:
            grid = camera.resized(depth.shape[1], depth.shape[0])
            x, y, z = grid.project(points[grid.depths_in_view(points) > 0])
            measured = depth.numpy()[y.astype(int), x.astype(int)]
            ratios += [np.median((measured / z)[measured > 0])] if measured.any() else []
    if ratios and not 1 / _UNITS_APART < (ratio := np.median(ratios)) < _UNITS_APART:
        raise UserError(
            f"The depth images put the scene {ratio:.3g} times as far as its points do. They are read as thousandths "
            "of the poses' unit, unless the command ends in `nerfstudio-data --depth-unit-scale-factor FACTOR`."
        )
