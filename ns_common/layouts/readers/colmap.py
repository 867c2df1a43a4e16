"""COLMAP's models, binary or text."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from scipy.spatial.transform import Rotation

from ns_common.camera import Z_UP_FROM_Y_DOWN, Camera
from ns_common.capture.lens import Lens
from ns_common.errors import UserError
from ns_common.layouts.readers.listing import Cloud, Files, Frame, Listing, no_points
from ns_common.limits import require_at_most

_PARAMETERS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
}
_LISTS = {"train": "train_list.txt", "val": "val_list.txt", "test": "test_list.txt"}


def read_colmap(
    folder: Path, model: Path, images: Path, masks: Path | None, depths: Path | None, turned: bool
) -> Listing:
    """If `turned`, COLMAP's -y, which is often up, becomes +z."""
    world, files = Z_UP_FROM_Y_DOWN if turned else np.eye(4), Files(folder)
    with _reading(model, "cameras") as path:
        cameras = colmap.read_cameras_binary(path) if path.suffix == ".bin" else _cameras_text(path)
    with _reading(model, "images", "photos") as path:
        frames = []
        for image in colmap.read_images_binary(path).values() if path.suffix == ".bin" else _images_text(path):
            if not (np.isfinite([*image.qvec, *image.tvec]).all() and any(image.qvec)):
                raise UserError(f"In {path}, the pose of {image.name} is singular or not finite.")
            if image.camera_id not in cameras:
                raise UserError(f"In {path}, {image.name} has camera {image.camera_id}, which the model lacks.")
            pose = np.eye(4)
            pose[:3, :3] = Rotation.from_quat(np.roll(image.qvec, -1)).as_matrix().T
            pose[:3, 3] = -pose[:3, :3] @ image.tvec
            mask, depth = (own and files(str((own / image.name).with_suffix(".png"))) for own in (masks, depths))
            frames.append(
                Frame(files(f"{images}/{image.name}"), *_optics(cameras[image.camera_id], world @ pose), mask, depth)
            )
        require_at_most("photos", len(frames), path)
    splits = {
        split: {files(f"{images}/{line}") for line in _lines(folder / name)}
        for split, name in _LISTS.items()
        if (folder / name).is_file()
    }
    return Listing(folder, frames, partial(read_points, model, world[:3, :3]), splits, world[:3], axes=world)


def read_points(model: Path, turn: np.ndarray | None = None) -> Cloud:
    with _reading(model, "points3D", "points") as path:
        if not path.exists():
            return no_points()
        if path.suffix == ".bin":
            rows = np.array([(*point.xyz, *point.rgb) for point in colmap.read_points3D_binary(path).values()])
        else:
            rows = np.array([line.split(maxsplit=7)[1:7] for line in _lines(path)], float)
        rows = rows.reshape(-1, 6)
    return rows[:, :3] if turn is None else rows[:, :3] @ turn.T, rows[:, 3:].astype(np.uint8)


@contextmanager
def _reading(model: Path, name: str, counted: str | None = None) -> Iterator[Path]:
    path = model / f"{name}.bin" if (model / f"{name}.bin").exists() else model / f"{name}.txt"
    try:
        if counted and path.suffix == ".bin":
            require_at_most(counted, int(np.fromfile(path, "<u8", 1)[0]), path)
        yield path
    except (struct.error, ValueError, LookupError, OverflowError, MemoryError, AssertionError) as error:
        raise UserError(f"{path} is truncated, or is not as COLMAP writes it ({error!r}).") from error


def _lines(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as that.") from error
    return [line for line in map(str.strip, lines) if line and line[0] != "#"]


def _cameras_text(path: Path) -> dict[int, Any]:
    rows = map(str.split, _lines(path))
    return {
        int(row[0]): colmap.Camera(row[0], row[1], int(row[2]), int(row[3]), np.array(row[4:], float)) for row in rows
    }


def _images_text(path: Path) -> Iterator[Any]:
    """A line of keypoints ends in a number, and may be missing. A name may hold spaces."""
    for line in _lines(path):
        row = line.split(maxsplit=9)
        if len(row) == 10 and (len(row[9].split()) == 1 or not line.rsplit(maxsplit=1)[1].lstrip("-").isdigit()):
            yield colmap.Image(
                row[0], np.array(row[1:5], float), np.array(row[5:8], float), int(row[8]), row[9], (), ()
            )


def _optics(camera: Any, pose: np.ndarray) -> tuple[Camera, Lens]:
    if camera.model not in _PARAMETERS:
        raise UserError(f"COLMAP's camera model {camera.model} is not supported. Run `colmap image_undistorter` first.")
    values = dict(zip(_PARAMETERS[camera.model].split(), camera.params.tolist(), strict=True))
    fx, fy = (values[name] if name in values else values["f"] for name in ("fx", "fy"))
    fisheye = "FISHEYE" in camera.model
    names = "k1 k2 k3 k4" if fisheye else "k1 k2 p1 p2 k3 k4 k5 k6"
    lens = Lens(tuple(values.get(name, 0.0) for name in names.split()), fisheye)
    return Camera(pose, fx, fy, values["cx"], values["cy"], camera.width, camera.height), lens
