"""Posed photos and sparse points: all that an engine learns from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from ns_common.camera import Camera, centres
from ns_common.capture import stored
from ns_common.capture.photo import Photo
from ns_common.lazy import LazySequence

_EXTENT_MARGIN = 1.1
"""The scene's extent is this many times the cameras' spread, as in the 3DGS authors' code."""
_LEAST_SPREAD = 1e-3
"""Cameras whose spread is a smaller share than this of their distance from the points stand in one place."""
_ROUNDING = 1e-12
"""A spread that is a smaller share than this of the cameras' distance from the origin is a rounding error."""
_POSE_TOLERANCE = 1e-4
"""Stored poses may differ from a capture's by this share of its extent, which covers rounding to 32 bits."""


@dataclass(frozen=True, eq=False)
class Capture:
    """Undistorted photos with their pinhole cameras, and the sparse points that structure from motion found."""

    cameras: Sequence[Camera]
    photos: Sequence[Photo]
    points: Float[np.ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3), np.float32))
    point_colours: UInt8[np.ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    names: Sequence[str] = ()
    """These are the photos' file names, if they have any."""
    depths: Sequence[Float[Tensor, "rows columns"] | None] = ()
    """Each photo may have a measured z-depth, on a grid of any size. It is 0 where there is no measurement."""
    world_transform: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))
    """This rotation, translation and scale brought the capture from the coordinates of its files to the world's."""

    @cached_property
    def extent(self) -> float:
        """The scene's extent is a little more than the largest distance of a camera from the cameras' mean.

        Cameras that all stand in one place say nothing about scale, so the points give it.
        """
        positions = centres(self.cameras)
        middle = positions.mean(0)
        spread = _EXTENT_MARGIN * float(np.linalg.norm(positions - middle, axis=1).max())
        distance = float(np.median(np.linalg.norm(self.points - middle, axis=1))) if len(self.points) else 0.0
        stand_apart = spread > max(_LEAST_SPREAD * distance, _ROUNDING * np.abs(middle).max())
        return spread if stand_apart else distance or 1.0

    @property
    def poses(self) -> Float[Tensor, "n 4 4"]:
        return torch.from_numpy(np.stack([camera.pose for camera in self.cameras]))

    def has_poses(self, poses: Float[Tensor, "n 4 4"]) -> bool:
        """Says whether what a run stored with these poses belongs to this capture."""
        tolerance = _POSE_TOLERANCE * max(1, self.extent)
        return len(poses) == len(self.cameras) and torch.allclose(poses, self.poses, atol=tolerance)

    def subset(self, views: Iterable[int]) -> Capture:
        """Gives the capture of these views alone, with all of the points. No photo is read."""
        chosen = list(views)
        return Capture(
            cameras=[self.cameras[view] for view in chosen],
            photos=LazySequence(len(chosen), lambda index: self.photos[chosen[index]]),
            points=self.points,
            point_colours=self.point_colours,
            world_transform=self.world_transform,
            names=[self.names[view] for view in chosen] if self.names else (),
            depths=LazySequence(len(chosen), lambda index: self.depths[chosen[index]]) if self.depths else (),
        )

    def scaled(self, factor: float) -> Capture:
        """Gives the same capture at another resolution. Each photo is resized when it is asked for."""
        cameras = [camera.scaled(factor) for camera in self.cameras]
        photos = LazySequence(
            len(cameras), lambda view: self.photos[view].resized(cameras[view].width, cameras[view].height)
        )
        return replace(self.subset(range(len(cameras))), cameras=cameras, photos=photos)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes one safetensors file, which `load` reads on a machine without nerfstudio."""
        contents = stored.Contents(
            cameras=self.cameras,
            photos=self.photos,
            points=self.points,
            point_colours=self.point_colours,
            names=self.names,
            depths=self.depths,
            world_transform=self.world_transform,
        )
        stored.write(contents, Path(path))

    @staticmethod
    def load(path: str | PathLike[str]) -> Capture:
        """Reads a file that `save` wrote, in this release or an earlier one."""
        return Capture(**stored.read(Path(path)))
