"""How a capture that no run has recorded is split, and placed in the world. The defaults are nerfstudio's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from ns_common.camera import FLIP_Y_Z, centres
from ns_common.layouts.options import LoadOptions
from ns_common.layouts.readers import read_listing
from ns_common.layouts.readers.listing import Listing

Split = dict[str, list[int]]
"""A split gives the indices of the frames in each of `train`, `val` and `test`."""
Transform = Float[np.ndarray, "4 4"]
"""A transform is a similarity: a rotation, a translation and a uniform scale."""
Poses = Float[np.ndarray, "n 4 4"]
"""These poses go from camera to world, in OpenGL's convention: y is up, and the camera looks along -z."""

HELD_OUT_INTERVAL = 8
"""One photo in so many is held out, as in the Mip-NeRF 360 and 3DGS papers."""
_PARALLEL = 1e-6
"""Unit vectors whose cross product is shorter than this have no usable axis between them."""
_COINCIDENT = 1e-12
"""Cameras closer together than this share of their distance from the origin stand in one place, within rounding."""


def holding_out(held_out: Sequence[int], count: int) -> Split:
    """Makes the split of `count` frames in which these are both `val` and `test`, and the rest are `train`."""
    held_out = list(map(int, held_out))
    return {"train": sorted(set(range(count)) - set(held_out)), "val": held_out, "test": held_out}


def listed_split(listing: Listing) -> Split:
    """Gives the split that the capture's own files list.

    If they list no `train`, it is every frame that is not held out. If they list only one of `val` and `test`, it
    serves as both. If they list neither, both are the frames that are not in `train`.
    """
    paths, listed = [frame.path for frame in listing.frames], listing.splits
    held_out = listed.get("val", set()) | listed.get("test", set())
    train = listed.get("train", set(paths) - held_out)
    chosen = {"train": train} | {name: listed.get(name) or held_out or set(paths) - train for name in ("val", "test")}
    return {name: [index for index, path in enumerate(paths) if path in own] for name, own in chosen.items()}


def default_split(listing: Listing) -> Split:
    """Gives the capture's own split if it lists one, and otherwise holds out every eighth frame."""
    count = len(listing.frames)
    return listed_split(listing) if listing.splits else holding_out(range(0, count, HELD_OUT_INTERVAL), count)


def mean_up_to_z(poses: Poses) -> Transform:
    """Finds the smallest rotation that takes the mean of the cameras' up vectors to +z."""
    up = poses[:, :3, 1].mean(0)
    with np.errstate(invalid="ignore"):
        up = up / np.linalg.norm(up)
    axis = np.cross(up, (0, 0, 1))
    if np.abs(axis).sum() < _PARALLEL:
        axis = np.cross(up, (1, 0, 0))
    rotation = np.eye(4)
    if np.isfinite(up).all():
        rotation[:3, :3] = Rotation.from_rotvec(axis / np.linalg.norm(axis) * np.arccos(up[2].clip(-1, 1))).as_matrix()
    return rotation


def normalising_transform(
    listing: Listing, orient: Callable[[Poses], Transform], centred: bool = True, scaled: bool = True
) -> Transform:
    """The similarity that centres the cameras, moves them rigidly as `orient` says, and scales them to within ±1.

    `orient` gets poses that are already centred, so it may work in 32 bits even for map coordinates.
    """
    cameras = [frame.camera for frame in listing.frames]
    origin = centres(cameras).mean(0) * centred
    poses = np.stack([camera.pose @ FLIP_Y_Z for camera in cameras])
    poses[:, :3, :3] /= np.linalg.norm(poses[:, :3, :3], axis=1, keepdims=True)
    poses[:, :3, 3] -= origin
    rigid = orient(poses)
    if not np.isfinite(rigid).all():  # Cameras that lean every way have no mean up.
        rigid = np.eye(4)
    rigid[:3, 3] -= rigid[:3, :3] @ origin
    reach = np.abs(centres(cameras) @ rigid[:3, :3].T + rigid[:3, 3]).max()
    scale = 1 / reach if scaled and reach > _COINCIDENT * np.abs(origin).max() else 1.0
    return np.diag([scale, scale, scale, 1]) @ rigid


def default_transform(listing: Listing) -> Transform:
    """Centres and scales the cameras, and rotates their mean up to +z unless the capture says that it is level."""
    return normalising_transform(listing, (lambda _: np.eye(4)) if listing.orientation == "none" else mean_up_to_z)


@dataclass(frozen=True)
class Conventions:
    """The three steps by which a capture is read, split and placed. nerfstudio's dataparsers bring their own."""

    read: Callable[[Path, LoadOptions], Listing] = read_listing
    split: Callable[[Listing], Split] = default_split
    transform: Callable[[Listing], Transform] = default_transform
    """This gives the transform from the listing's coordinates to the world's."""
