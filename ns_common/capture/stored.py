"""The one file in which a Capture is saved, so that a machine without nerfstudio can train on it.

It is a safetensors file. Version 1 called the world transform `placement`, and did not store the cameras' sizes.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from torch import Tensor

from ns_common.camera import Camera, pack_cameras, unpack_cameras
from ns_common.capture.photo import Photo
from ns_common.errors import UserError
from ns_common.files import written

_FORMAT = "quark-ns capture"
"""The file's metadata says this, which tells it from a file of weights."""
_VERSION = "2"
"""This goes up whenever the stored keys change. Every earlier version is still read."""


class Contents(TypedDict):
    """The fields of a Capture."""

    cameras: Sequence[Camera]
    photos: Sequence[Photo]
    points: np.ndarray
    point_colours: np.ndarray
    names: Sequence[str]
    depths: Sequence[Tensor | None]
    world_transform: np.ndarray


def write(contents: Contents, path: Path) -> None:
    arrays = pack_cameras(contents["cameras"]) | {
        "points": contents["points"],
        "point_colours": contents["point_colours"],
        "world_transform": contents["world_transform"],
    }
    for index, photo in enumerate(contents["photos"]):
        arrays[f"pixels.{index}"] = photo.pixels.numpy(force=True)
        if photo.mask is not None:
            arrays[f"mask.{index}"] = photo.mask.numpy(force=True)
    for index, depth in enumerate(contents["depths"]):
        if depth is not None:
            arrays[f"depth.{index}"] = depth.numpy(force=True)
    metadata = {"format": _FORMAT, "version": _VERSION, "names": json.dumps(list(contents["names"]))}
    with written(path) as scratch:
        try:
            save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, scratch, metadata)
        except SafetensorError as error:  # This is how it reports a full disk.
            raise OSError(str(error)) from error


def read(path: Path) -> Contents:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != _FORMAT or metadata.get("version") not in ("1", _VERSION):
                raise UserError(f"{path} is not a capture that this release of quark-ns can read.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if metadata["version"] == "1":
        arrays = _from_version_1(arrays)

    def optional(name: str) -> Tensor | None:
        return torch.from_numpy(arrays[name]) if name in arrays else None

    views = range(len(arrays["poses"]))
    depths = [optional(f"depth.{index}") for index in views]
    return Contents(
        cameras=unpack_cameras(arrays),
        photos=[Photo(torch.from_numpy(arrays[f"pixels.{index}"]), optional(f"mask.{index}")) for index in views],
        points=arrays["points"],
        point_colours=arrays["point_colours"],
        names=json.loads(metadata["names"]),
        depths=depths if any(depth is not None for depth in depths) else (),
        world_transform=arrays["world_transform"],
    )


def _from_version_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    sizes = [arrays[f"pixels.{index}"].shape[1::-1] for index in range(len(arrays["poses"]))]
    return arrays | {"sizes": np.array(sizes), "world_transform": arrays.get("placement", np.eye(4))}
