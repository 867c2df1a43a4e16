"""A smooth camera path through a capture's photos."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from ns_common.camera import Camera

_SMOOTHING = 0.7
"""In photos."""


def tour(cameras: Sequence[Camera], frames: int) -> list[Camera]:
    """Past the photos in their order, at an even pace, with the first one's lens. If the scene moves, it passes
    those of the first instant while time runs from 0 to 1."""
    first = min(cameras, key=lambda camera: camera.time or 0)
    instant = [camera for camera in cameras if camera.time == first.time]
    poses = np.stack([camera.pose[:3] for camera in (instant if len(instant) > 1 else cameras)])
    poses = gaussian_filter1d(poses, _SMOOTHING, axis=0, mode="nearest")
    changes = np.diff(poses, axis=0)
    moves, turns = np.linalg.norm(changes[..., 3], axis=1), np.linalg.norm(changes[..., :3], axis=(1, 2))
    knots = np.cumsum([0, *(moves / (moves.mean() + 1e-30) + turns / (turns.mean() + 0.01) + 0.1)])
    path, spline = [], CubicSpline(knots, poses, bc_type="natural")
    for share in np.linspace(0, 1, frames):
        pose = np.vstack([spline(share * knots[-1]), (0, 0, 0, 1)])
        left, _, right = np.linalg.svd(pose[:3, :3])
        pose[:3, :3] = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        path.append(replace(first, pose=pose, time=None if first.time is None else float(share)))
    return path
