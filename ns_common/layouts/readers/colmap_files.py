"""The three files of a COLMAP model, binary or text.

pycolmap's reader is not used. It holds every keypoint and track in memory, wants all three files, and refuses text as
editors save it. The files of rigs and frames are not needed, since the images' file has every photo's own pose.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ns_common.errors import UserError
from ns_common.layouts.readers.listing import Cloud, no_points
from ns_common.limits import require_at_most

CAMERA_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "fx fy cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
    "RAD_TAN_THIN_PRISM_FISHEYE": "fx fy cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3",
    "SIMPLE_DIVISION": "f cx cy k",
    "DIVISION": "fx fy cx cy k",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": "fx fy cx cy alpha beta",
    "EQUIRECTANGULAR": "w h",
}
"""These are the parameters of each camera model. A binary file names a model by its place in this table."""

_KEYPOINT_BYTES = 24
"""In images.bin, a keypoint is an x, a y and a point's id, of 8 bytes each."""
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("track_length", "<u8")])
"""In points3D.bin, each point has these fields, and then its track."""
_OBSERVATION_BYTES = 8
"""In a track, an observation is an image's id and a keypoint's index, of 4 bytes each."""


@dataclass(frozen=True)
class ColmapCamera:
    """A row of the cameras' file."""

    model: str
    width: int
    height: int
    parameters: dict[str, float]
    """These are named as in CAMERA_MODELS, and there are none if the model is not in it."""


@dataclass(frozen=True)
class ColmapImage:
    """A row of the images' file, without its keypoints. Its pose goes from the world to the camera."""

    quaternion: tuple[float, ...]
    """This has w first."""
    translation: tuple[float, ...]
    camera_id: int
    name: str


def model_file(model: Path, name: str) -> Path:
    """Gives the binary file of that name if the model has one, and otherwise the text file."""
    return model / f"{name}.bin" if (model / f"{name}.bin").exists() else model / f"{name}.txt"


def read_cameras(model: Path) -> dict[int, ColmapCamera]:
    """Reads a model's cameras, by their ids."""
    with _reading(model, "cameras") as path:
        rows = _binary_cameras(path) if path.suffix == ".bin" else map(str.split, text_lines(path))
        return {int(row[0]): _camera(*row[1:]) for row in rows}


def read_images(model: Path) -> list[ColmapImage]:
    with _reading(model, "images") as path:
        images = list(_binary_images(path) if path.suffix == ".bin" else _text_images(path))
    require_at_most("photos", len(images), path)
    return images


def read_points(model: Path) -> Cloud:
    """Reads a model's points. A model with no file of points has none."""
    with _reading(model, "points3D") as path:
        if not path.exists():
            return no_points()
        if path.suffix == ".bin":
            points = _binary_points(path)
            return points["xyz"].copy(), points["rgb"].copy()
        rows = np.array([line.split(maxsplit=7)[1:7] for line in text_lines(path)], float).reshape(-1, 6)
    return rows[:, :3], rows[:, 3:].astype(np.uint8)


def text_lines(path: Path) -> list[str]:
    """Gives the lines of a text file that are neither empty nor comments."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as that.") from error
    return [line for line in map(str.strip, lines) if line and line[0] != "#"]


def unsupported_model(name: str) -> UserError:
    return UserError(f"COLMAP's camera model {name} is not supported. Run `colmap image_undistorter` first.")


@contextmanager
def _reading(model: Path, name: str) -> Iterator[Path]:
    """Gives the path of one of a model's files, and turns a failure to parse it into a UserError."""
    path = model_file(model, name)
    try:
        yield path
    except (struct.error, ValueError, TypeError, LookupError, OverflowError, EOFError) as error:
        raise UserError(f"{path} is truncated, or is not as COLMAP writes it ({error!r}).") from error


def _camera(model: str, width: int | str, height: int | str, *values: float | str) -> ColmapCamera:
    named = zip(CAMERA_MODELS[model].split(), map(float, values), strict=True) if model in CAMERA_MODELS else ()
    return ColmapCamera(model, int(width), int(height), dict(named))


def _text_images(path: Path) -> Iterator[ColmapImage]:
    """Parses images.txt.

    An image's line is told from a line of keypoints by its end, which is a name and not a number. The lines of
    keypoints may be missing, and a name may hold spaces.
    """
    for line in text_lines(path):
        row = line.split(maxsplit=9)
        if len(row) == 10 and (len(last := row[9].rsplit(maxsplit=1)) == 1 or not last[1].lstrip("-").isdigit()):
            yield ColmapImage(tuple(map(float, row[1:5])), tuple(map(float, row[5:8])), int(row[8]), row[9])


def _unpack(file: BinaryIO, fields: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{fields}", file.read(struct.calcsize(f"<{fields}")))


def _binary_cameras(path: Path) -> Iterator[list[Any]]:
    """Gives the same fields as a line of the text file has."""
    with path.open("rb") as file:
        for _ in range(*_unpack(file, "Q")):
            camera_id, number, width, height = _unpack(file, "IIQQ")
            if number >= len(CAMERA_MODELS):
                raise unsupported_model(f"number {number}")
            model = list(CAMERA_MODELS)[number]
            yield [camera_id, model, width, height, *_unpack(file, f"{len(CAMERA_MODELS[model].split())}d")]


def _binary_images(path: Path) -> Iterator[ColmapImage]:
    size = path.stat().st_size
    with path.open("rb") as file:
        (count,) = _unpack(file, "Q")
        require_at_most("photos", count, path)
        for _ in range(count):
            _, *pose, camera_id = _unpack(file, "I7dI")
            name = b"".join(iter(lambda: _unpack(file, "c")[0], b"\0")).decode()
            if (keypoint_bytes := _KEYPOINT_BYTES * _unpack(file, "Q")[0]) > size - file.tell():
                raise EOFError(f"It ends within the keypoints of {name}")
            file.seek(keypoint_bytes, os.SEEK_CUR)
            yield ColmapImage(tuple(pose[:4]), tuple(pose[4:]), camera_id, name)


def _binary_points(path: Path) -> np.ndarray:
    """Parses points3D.bin. Only the tracks' lengths are read one by one, to find where the next point starts."""
    data, read_count = path.read_bytes(), struct.Struct("<Q").unpack_from
    (count,) = read_count(data)
    require_at_most("points", count, path)
    rows, start = bytearray(), 8
    for _ in range(count):
        end = start + _POINT.itemsize
        rows += data[start:end]
        start = end + _OBSERVATION_BYTES * read_count(data, end - 8)[0]
    if start > len(data):
        raise EOFError("It ends within the last track")
    return np.frombuffer(rows, _POINT)
