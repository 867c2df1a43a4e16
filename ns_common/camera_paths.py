"""A smooth camera path through a capture's photos."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from ns_common.camera import Camera

_SMOOTHING = 0.7
"""The standard deviation, in photos, of the Gaussian filter that takes hand shake out of the poses."""
_LEAST_ROTATION = 0.01
"""About this many radians are added to the mean rotation, so that the jitter of a sliding camera takes no time."""
_LEAST_INTERVAL = 0.1
"""The spline's parameter advances by this between photos with the same pose. A usual pair advances it by 2."""


def tour(cameras: Sequence[Camera], frames: int) -> list[Camera]:
    """Returns `frames` cameras that pass the photos in their order, at an even pace, with the first one's intrinsics.

    If the scene moves, they pass the photos of the first instant while time runs from 0 to 1.
    """
    first = min(cameras, key=lambda camera: camera.time or 0)
    instant = [camera for camera in cameras if camera.time == first.time]
    poses = np.stack([camera.pose[:3] for camera in (instant if len(instant) > 1 else cameras)])
    poses = gaussian_filter1d(poses, _SMOOTHING, axis=0, mode="nearest")
    changes = np.diff(poses, axis=0)
    translations, rotations = np.linalg.norm(changes[..., 3], axis=1), np.linalg.norm(changes[..., :3], axis=(1, 2))
    intervals = translations / (translations.mean() + 1e-30) + rotations / (rotations.mean() + _LEAST_ROTATION)
    knots = np.cumsum([0, *(intervals + _LEAST_INTERVAL)])
    path, spline = [], CubicSpline(knots, poses, bc_type="natural")
    for progress in np.linspace(0, 1, frames):
        pose = np.vstack([spline(progress * knots[-1]), (0, 0, 0, 1)])
        left, _, right = np.linalg.svd(pose[:3, :3])  # The nearest rotation to the interpolated matrix.
        pose[:3, :3] = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        path.append(replace(first, pose=pose, time=None if first.time is None else float(progress)))
    return path
