"""Posed photos and sparse points: all that an engine learns from."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8
from safetensors import safe_open
from safetensors.numpy import save_file
from torch import Tensor

from ns_common.camera import Camera, centres
from ns_common.capture.photo import Photo
from ns_common.errors import UserError
from ns_common.lazy import LazySequence

_FORMAT = {"format": "quark-ns capture", "version": "1"}


@dataclass(frozen=True, eq=False)
class Capture:
    cameras: Sequence[Camera]
    photos: Sequence[Photo]
    points: Float[np.ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3), np.float32))
    point_colours: UInt8[np.ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    names: Sequence[str] = ()
    """Of the photos, if they have any."""
    depths: Sequence[Float[Tensor, "rows columns"] | None] = ()
    """If there are any, each photo's measured z-depth, on a grid of any size; 0 where there is no measurement."""
    world_transform: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))
    """The turn, shift and scale that brought it here from the coordinates of its files."""

    @cached_property
    def extent(self) -> float:
        """1.1 × the largest distance of a camera from the cameras' mean.

        Cameras that all stand in one place say nothing about scale, so the points give it.
        """
        positions = centres(self.cameras)
        middle = positions.mean(0)
        spread = 1.1 * float(np.linalg.norm(positions - middle, axis=1).max())
        distance = float(np.median(np.linalg.norm(self.points - middle, axis=1))) if len(self.points) else 0.0
        return spread if spread > max(1e-3 * distance, 1e-12 * np.abs(middle).max()) else distance or 1.0

    @property
    def poses(self) -> Float[Tensor, "n 4 4"]:
        return torch.from_numpy(np.stack([camera.pose for camera in self.cameras]))

    def has_poses(self, poses: Float[Tensor, "n 4 4"]) -> bool:
        """Whether what a run stored with these poses belongs to this capture."""
        return len(poses) == len(self.cameras) and torch.allclose(poses, self.poses, atol=1e-4 * max(1, self.extent))

    def subset(self, views: Iterable[int]) -> Capture:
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
        cameras = [camera.scaled(factor) for camera in self.cameras]
        photos = LazySequence(
            len(cameras), lambda view: self.photos[view].resized(cameras[view].width, cameras[view].height)
        )
        return replace(self.subset(range(len(cameras))), cameras=cameras, photos=photos)

    def save(self, path: Path) -> None:
        """Writes one safetensors file, which `load` reads on a machine without nerfstudio."""
        arrays = {
            "poses": self.poses.numpy(),
            "intrinsics": np.array([(c.fx, c.fy, c.cx, c.cy) for c in self.cameras]),
            "points": self.points,
            "point_colours": self.point_colours,
            "placement": self.world_transform,
        }
        arrays |= {f"depth.{index}": depth.numpy() for index, depth in enumerate(self.depths) if depth is not None}
        if self.cameras[0].time is not None:
            arrays["times"] = np.array([camera.time for camera in self.cameras])
        for index, photo in enumerate(self.photos):
            arrays[f"pixels.{index}"] = photo.pixels.numpy(force=True)
            if photo.mask is not None:
                arrays[f"mask.{index}"] = photo.mask.numpy(force=True)
        save_file(
            {name: np.ascontiguousarray(array) for name, array in arrays.items()},
            path,
            _FORMAT | {"names": json.dumps(list(self.names))},
        )

    @staticmethod
    def load(path: Path) -> Capture:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if not _FORMAT.items() <= metadata.items():
                raise UserError(f"{path} is not a capture that this release of quark-ns can read.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        cameras, photos = [], []
        for index, (pose, (fx, fy, cx, cy)) in enumerate(
            zip(arrays["poses"], arrays["intrinsics"].tolist(), strict=True)
        ):
            pixels, mask = arrays[f"pixels.{index}"], arrays.get(f"mask.{index}")
            time = float(arrays["times"][index]) if "times" in arrays else None
            cameras.append(Camera(pose, fx, fy, cx, cy, pixels.shape[1], pixels.shape[0], time))
            photos.append(Photo(torch.from_numpy(pixels), None if mask is None else torch.from_numpy(mask)))
        depths = {int(name[6:]): torch.from_numpy(array) for name, array in arrays.items() if name[:6] == "depth."}
        return Capture(
            cameras,
            photos,
            arrays["points"],
            arrays["point_colours"],
            json.loads(metadata["names"]),
            [depths.get(index) for index in range(len(cameras))] if depths else (),
            arrays.get("placement", np.eye(4)),
        )
