"""The one camera convention of both engines."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

FLIP_Y_Z = np.diag([1.0, -1.0, -1.0, 1.0])
"""Multiplying a pose by this on the right converts it to or from the convention of nerfstudio and OpenGL."""
Z_UP_FROM_Y_DOWN = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
"""This rotates a world whose -y is up, as COLMAP's often is, into one whose z is."""


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera with x right, y down, z forward, and pixel centres at +0.5. It never moves to a GPU."""

    pose: Float[np.ndarray, "4 4"]
    """The pose takes points from the camera's coordinates to the world's."""
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    time: float | None = None
    """This is the instant that the camera sees, if the scene moves."""

    @property
    def centre(self) -> Float[np.ndarray, "3"]:
        return self.pose[:3, 3]

    @property
    def world_to_camera(self) -> Float[np.ndarray, "4 4"]:
        return np.linalg.inv(self.pose)

    @property
    def intrinsics(self) -> Float[np.ndarray, "3 3"]:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def field(self) -> tuple[float, float]:
        """The field of view is given as the image's width and height at one unit of z-depth."""
        return self.width / self.fx, self.height / self.fy

    @property
    def projection(self) -> Float[np.ndarray, "3 4"]:
        """This takes world points to (u·z, v·z, z), where u and v run from 0 to 1 across the image."""
        return self.resized(1, 1).intrinsics @ self.world_to_camera[:3]

    def resized(self, width: int, height: int) -> Camera:
        """Gives the same field of view on another grid of pixels."""
        sx, sy = width / self.width, height / self.height
        return Camera(self.pose, self.fx * sx, self.fy * sy, self.cx * sx, self.cy * sy, width, height, self.time)

    def scaled(self, factor: float) -> Camera:
        return self.resized(max(1, round(self.width * factor)), max(1, round(self.height * factor)))

    def within_side(self, side: int) -> Camera:
        """Shrinks the image, if need be, until its longer side has at most so many pixels."""
        return self.scaled(min(1.0, side / max(self.width, self.height)))

    def within_pixels(self, pixels: int) -> Camera:
        """Shrinks the image, if need be, to about so many pixels in all."""
        return self.scaled(min(1.0, math.sqrt(pixels / (self.width * self.height))))

    def cropped(self, left: int, top: int, width: int, height: int) -> Camera:
        return replace(self, cx=self.cx - left, cy=self.cy - top, width=width, height=height)

    def pixel_centres(self) -> Float[np.ndarray, "height width 2"]:
        return np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), -1) + 0.5

    def rays(self, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 3"]:
        """Gives the direction in the world through each (x, y), one unit long in z-depth."""
        return (pixels - (self.cx, self.cy)) / (self.fx, self.fy) @ self.pose[:3, :2].T + self.pose[:3, 2]

    def depths_in_view(self, points: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, " n"]:
        """Gives the z-depth of each point, or 0 where it falls outside the image."""
        x, y, z = self.project(points)
        return np.where((x > 0) & (x < self.width) & (y > 0) & (y < self.height) & (z > 0), z, 0)

    def project(self, points: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "3 n"]:
        """Gives each point's x and y in pixels, and its z-depth."""
        matrix = self.intrinsics @ self.world_to_camera[:3]
        found = np.einsum("ij,nj->in", matrix[:, :3], points) + matrix[:, 3:]
        found[:2] /= found[2].clip(min=1e-30)
        return found


def pack_cameras(cameras: Sequence[Camera]) -> dict[str, np.ndarray]:
    """Gives the arrays in which saved captures and checkpoints store cameras."""
    arrays = {
        "poses": np.stack([camera.pose for camera in cameras]),
        "intrinsics": np.array([(camera.fx, camera.fy, camera.cx, camera.cy) for camera in cameras]),
        "sizes": np.array([(camera.width, camera.height) for camera in cameras]),
    }
    if cameras[0].time is not None:
        arrays["times"] = np.array([camera.time for camera in cameras])
    return arrays


def unpack_cameras(arrays: Mapping[str, Any]) -> list[Camera]:
    """Undoes `pack_cameras`. Its arrays may have become tensors on the CPU."""
    poses, intrinsics, sizes = np.asarray(arrays["poses"]), arrays["intrinsics"].tolist(), arrays["sizes"].tolist()
    times = arrays["times"].tolist() if "times" in arrays else [None] * len(poses)
    return [
        Camera(pose, fx, fy, cx, cy, round(width), round(height), time)
        for pose, (fx, fy, cx, cy), (width, height), time in zip(poses, intrinsics, sizes, times, strict=True)
    ]


def centres(cameras: Sequence[Camera]) -> Float[np.ndarray, "n 3"]:
    return np.stack([camera.centre for camera in cameras])


def central(cameras: Sequence[Camera]) -> Camera:
    """Chooses the camera that stands nearest to the cameras' mean."""
    positions = centres(cameras)
    return cameras[np.linalg.norm(positions - positions.mean(0), axis=1).argmin()]


def scale_of(similarity: Float[np.ndarray, "4 4"]) -> float:
    """Gives the factor by which a similarity transform scales lengths."""
    return float(np.cbrt(abs(np.linalg.det(similarity[:3, :3]))))


def look_at(eye: Float[np.ndarray, "3"], target: Float[np.ndarray, "3"]) -> Float[np.ndarray, "4 4"]:
    """Gives the pose of an upright camera at `eye` that faces `target`, in a world whose z is up."""
    forward = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(forward, (0.0, 0.0, 1.0))
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3] = np.stack([right, np.cross(forward, right), forward, eye], 1)
    return pose
