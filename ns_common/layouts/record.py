"""What a run remembers of its capture, so that it means the same whatever later happens to the folder."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ns_common.camera import Camera, pack_cameras, unpack_cameras
from ns_common.errors import UserError, listed
from ns_common.layouts.conventions import Split, Transform
from ns_common.layouts.readers.listing import Cloud, Frame, Listing
from ns_common.native.threads import ThreadPool

_TOLERANCE = 1e-4
"""Poses, in the world's units, and intrinsics may differ by this much. Saving a file again may round them."""


class CaptureChanged(UserError):
    """The capture is no longer the one that a run recorded."""


@dataclass(frozen=True)
class Arrangement:
    """Which of a capture's photos are used for what, and where they are in the world."""

    names: list[str]
    """These are the photos' paths as the capture lists them, relative to its folder."""
    split: Split
    """Its indices are into `names`."""
    world_transform: Transform
    """This takes the coordinates of the capture's files to the world's."""
    time_range: tuple[float, float]
    """These times in the capture's files become 0 and 1."""
    downscale_factor: int
    """The photos are read from `images_N` for this N, or from `images` for 1."""
    requested_size: tuple[int, int | None]
    """These are the options `max_photo_side` and `downscale_factor` that led to that folder."""


@dataclass(frozen=True)
class CaptureRecord:
    """An arrangement, with a fingerprint of each photo and pose."""

    arrangement: Arrangement
    cameras: list[Camera]
    """Each photo's camera is given in the world, at the size that the capture lists, before undistortion."""
    distortions: list[list[float]]
    """Each lens's coefficients, and then its crop radius."""
    digests: list[str]
    """Each is the SHA-256 of the files of one photo, its mask and its depth image."""
    points: Cloud | None = None
    """These are the sparse points in the world, and their colours, if the run draws with them."""

    @staticmethod
    def of(arrangement: Arrangement, listed_frames: Sequence[Frame], files: Sequence[Frame]) -> CaptureRecord:
        """Fingerprints a capture.

        `listed_frames` have the cameras, in the world, and `files` name the downscaled files that are read.
        """
        return CaptureRecord(
            arrangement,
            [frame.camera for frame in listed_frames],
            [[*map(float, frame.lens.coefficients), frame.lens.crop_radius or 0.0] for frame in listed_frames],
            list(ThreadPool().map(_digest, files)),
        )

    def select(self, listing: Listing) -> list[Frame]:
        """Gives the recorded frames, in the recorded order. Frames that have been added since are left out."""
        by_name = {name_of(frame, listing): frame for frame in listing.frames}
        names = self.arrangement.names
        self._refuse(listing, [name not in by_name for name in names], "are no longer listed")
        if len(by_name) > len(names) and any(by_name[name].path.is_file() for name in by_name.keys() - set(names)):
            print(f"{listing.folder} has photos that are not part of this run. They are left out.")
        return [by_name[name] for name in names]

    def verify(self, listing: Listing, listed_frames: Sequence[Frame], files: Sequence[Frame]) -> None:
        """Refuses a capture in which a recorded photo is gone, or has another content or camera."""
        self._refuse(listing, [not frame.path.is_file() for frame in files], "are gone")
        now = CaptureRecord.of(self.arrangement, listed_frames, files)
        moved = [
            not (_same_camera(then, camera) and _close(distortion_then, distortion))
            for then, camera, distortion_then, distortion in zip(
                self.cameras, now.cameras, self.distortions, now.distortions, strict=True
            )
        ]
        self._refuse(listing, moved, "have another pose or lens")
        changed = [then != digest for then, digest in zip(self.digests, now.digests, strict=True)]
        self._refuse(listing, changed, "have changed, or their masks or depth images have")

    def _refuse(self, listing: Listing, faulty: Sequence[bool], fault: str) -> None:
        """Raises CaptureChanged if any photo is `faulty`. `fault` says what is wrong, after the word "photos"."""
        if names := [name for name, is_faulty in zip(self.arrangement.names, faulty, strict=True) if is_faulty]:
            raise CaptureChanged(
                f"This run is of another capture than {listing.folder} is now: {len(names)} of its {len(faulty)} "
                f"photos {fault} ({listed(names)}). Restore the capture as it was, or train a new run."
            )

    def stored(self) -> dict[str, Any]:
        """Gives the record as tensors and plain values, for a checkpoint."""
        arrangement = self.arrangement
        return {
            "names": arrangement.names,
            "split": arrangement.split,
            "world_transform": torch.tensor(arrangement.world_transform),
            "time_range": arrangement.time_range,
            "downscale_factor": arrangement.downscale_factor,
            "requested_size": arrangement.requested_size,
            "cameras": {name: torch.tensor(array) for name, array in pack_cameras(self.cameras).items()},
            "distortions": self.distortions,
            "digests": self.digests,
            "points": self.points and [torch.tensor(array) for array in self.points],
        }

    @staticmethod
    def from_stored(stored: dict[str, Any]) -> CaptureRecord:
        """Undoes `stored`. Its arrays are copies, since a checkpoint's tensors may be mapped from its file."""
        arrangement = Arrangement(
            names=stored["names"],
            split=stored["split"],
            world_transform=stored["world_transform"].numpy().copy(),
            time_range=stored["time_range"],
            downscale_factor=stored["downscale_factor"],
            requested_size=stored["requested_size"],
        )
        cameras = [replace(camera, pose=camera.pose.copy()) for camera in unpack_cameras(stored["cameras"])]
        points = stored["points"] and tuple(tensor.numpy().copy() for tensor in stored["points"])
        return CaptureRecord(arrangement, cameras, stored["distortions"], stored["digests"], points)


def name_of(frame: Frame, listing: Listing) -> str:
    """Gives a photo's name in a record, which is the same on every system and wherever the capture's folder is."""
    path, folder = frame.path.absolute(), listing.folder.absolute()
    return unicodedata.normalize("NFC", (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix())


def _digest(frame: Frame) -> str:
    digest = hashlib.sha256()
    for path in frame.path, frame.mask, frame.depth:
        digest.update(path.read_bytes() if isinstance(path, Path) and path.is_file() else b"-")
    return digest.hexdigest()


def _same_camera(a: Camera, b: Camera) -> bool:
    """Says whether two cameras have the same pose, field of view and time, whatever their sizes in pixels."""
    numbers = ([*camera.resized(1, 1).intrinsics.ravel(), *camera.pose.ravel(), camera.time or 0] for camera in (a, b))
    return _close(*numbers)


def _close(a: Sequence[float], b: Sequence[float]) -> bool:
    return len(a) == len(b) and np.allclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE)
