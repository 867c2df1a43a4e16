"""Reading transforms.json as nerfstudio, instant-ngp and ScanNet++ write it, and Blender's file for each split."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from plyfile import PlyParseError

from ns_common.camera import FLIP_Y_Z, Camera
from ns_common.capture.lens import FISHEYE, FISHEYE_624, NO_360, RATIONAL, Lens
from ns_common.capture.photo_files import photo_sizes
from ns_common.errors import UserError
from ns_common.layouts.finding import NERFSTUDIO_MODEL, blender_splits, colmap_models, scannetpp_folders
from ns_common.layouts.ply import read_ply, vertex_count
from ns_common.layouts.readers.colmap import GENERAL_MODELS, largest_model
from ns_common.layouts.readers.colmap_files import read_points
from ns_common.layouts.readers.listing import GREY, SPLITS, Cloud, Files, Frame, Listing, no_points
from ns_common.limits import require_at_most

_FROM_COLMAP = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]
"""nerfstudio assumes this applied transform for a capture that has a COLMAP folder and names none."""


def read_transforms(path: Path, sub_models: bool = True) -> Listing:
    """Reads a transforms.json. If it names no PLY file, the points come from the COLMAP model that it was made from.

    Without `sub_models`, that is taken to be the first model.
    """
    meta, folder, files = _read_json(path), path.parent, Files(path.parent)
    frames = _frames(meta, files)
    assumed = _FROM_COLMAP if (folder / NERFSTUDIO_MODEL).exists() else None
    applied = meta.get("applied_transform", assumed)
    transform, scale = np.array(applied or np.eye(4), float)[:3], float(meta.get("applied_scale", 1))

    def points() -> Cloud:
        if meta.get("ply_file_path"):
            return read_ply_points(files(meta["ply_file_path"]))
        models = colmap_models(folder, sub_models)
        if not models or applied is None:  # Then nothing says that a model shares the cameras' coordinates.
            return no_points()
        positions, colours = read_points(largest_model(models, among={frame.path.name for frame in frames}))
        return (positions @ transform[:, :3].T + transform[:, 3]) * scale, colours

    splits = {split: set(map(files, meta[key])) for split in SPLITS if (key := f"{split}_filenames") in meta}
    return Listing(folder, frames, points, splits, transform, scale, meta.get("orientation_override"))


def read_scannetpp(folder: Path, path: Path) -> Listing:
    """Reads a ScanNet++ scene's DSLR photos. Its file lists the held-out frames apart, and names no folders."""
    meta, (photos, masks) = _read_json(path), map(Files, scannetpp_folders(folder))
    train, test = (_frames(meta | {"frames": meta.get(key) or []}, photos, masks) for key in ("frames", "test_frames"))
    frames = train + test if meta.get("has_mask", True) else [replace(frame, mask=None) for frame in train + test]
    splits = {"test": {frame.path for frame in test}} if test else {}
    return Listing(folder, frames, splits=splits, orientation=meta.get("orientation_override"))


def read_blender(folder: Path) -> Listing:
    """Reads a Blender set, which has a JSON file for each split and whose z is up already."""
    listed = {split: _frames(_read_json(path), Files(folder)) for split, path in blender_splits(folder).items()}
    frames = {frame.path: frame for own in listed.values() for frame in own}
    splits = {split: {frame.path for frame in own} for split, own in listed.items()}
    return Listing(folder, list(frames.values()), splits=splits if len(splits) > 1 else {}, orientation="none")


def read_ply_points(path: Path) -> Cloud:
    """Reads a point cloud. Its colours may be bytes, 16-bit levels or floats up to 1, or may be missing."""
    require_at_most("points", vertex_count(path), path)
    try:
        vertices = read_ply(path)["vertex"].data
        points = np.stack([vertices[axis] for axis in "xyz"], 1).astype(np.float64)
    except (PlyParseError, ValueError, KeyError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    colours = np.full(points.shape, GREY)
    if "red" in vertices.dtype.names:
        colours = np.nan_to_num(np.stack([vertices[channel] for channel in ("red", "green", "blue")], 1))
        if colours.dtype.kind == "f" and colours.max(initial=0) <= 1:
            colours = colours * 255
        elif colours.max(initial=0) > 255:
            colours = colours / 257
    return points, np.rint(colours).astype(np.uint8)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        meta = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(meta, dict) or not isinstance(meta.get("frames"), list):
        raise UserError(f"{path} has no list of frames.")
    require_at_most("photos", len(meta["frames"]), path)
    return meta


def _frames(meta: dict[str, Any], files: Files, mask_files: Files | None = None) -> list[Frame]:
    """Lists a file's frames. A frame's own entries override the file's."""
    paths = [files(frame["file_path"]) for frame in meta["frames"]]
    usual = next((path for path in paths if path.is_file()), None)
    frames = []
    for path, own in zip(paths, meta["frames"], strict=True):
        entries = own | meta | {key: value for key, value in own.items() if value is not None}
        try:
            camera = _camera(entries, path if path.is_file() else usual or path)
            lens = _lens(entries).with_crop_radius(entries.get("fisheye_crop_radius"), camera)
            mask = (mask_files or files)(own["mask_path"]) if own.get("mask_path") else None
            depth = files(own["depth_file_path"]) if own.get("depth_file_path") else None
            frames.append(Frame(path, camera, lens, mask, depth))
        except KeyError as error:
            raise UserError(f"The frame of {path} has no entry {error}.") from error
        except (ValueError, TypeError, ArithmeticError) as error:
            raise UserError(f"The frame of {path} has an entry of the wrong form: {error}") from error
    return frames


def _camera(entries: dict[str, Any], photo: Path) -> Camera:
    """Makes a frame's camera. If the entries give no size, it is that of `photo`."""
    width, height = (round(float(entries[key])) for key in "wh") if "w" in entries else photo_sizes(photo)[0]

    def focal(axis: str, size: int) -> float | None:
        if f"fl_{axis}" in entries:
            return float(entries[f"fl_{axis}"])
        angle = entries.get(f"camera_angle_{axis}")
        return None if angle is None else size / 2 / math.tan(float(angle) / 2)

    known = [value for value in (focal("x", width), focal("y", height)) if value is not None]
    if not known:
        raise KeyError("fl_x")
    pose = np.vstack([np.array(entries["transform_matrix"], float).reshape(-1, 4)[:3], (0, 0, 0, 1)])
    centre = float(entries.get("cx", width / 2)), float(entries.get("cy", height / 2))
    time = None if entries.get("time") is None else float(entries["time"])
    return Camera(pose @ FLIP_Y_Z, known[0], known[-1], *centre, width, height, time)


def _lens(entries: dict[str, Any]) -> Lens:
    """Makes a frame's lens, from nerfstudio's names for the model and its coefficients or from instant-ngp's."""
    model = FISHEYE if entries.get("is_fisheye") else str(entries.get("camera_model") or "OPENCV").strip().upper()
    if model == "EQUIRECTANGULAR" or entries.get("equirectangular") or entries.get("latlong"):
        raise UserError(NO_360)
    if model == "FISHEYE624":
        return Lens(tuple(np.array(entries["distortion_params"], float).reshape(12).tolist()), FISHEYE_624)
    values = entries | dict(
        zip(("k1", "k2", "k3", "k4", "p1", "p2"), entries.get("distortion_params", ()), strict=False)
    )
    k1, k2, k3, k4, k5, k6, p1, p2 = (
        float(values.get(key, 0)) for key in ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")
    )
    if GENERAL_MODELS.get(model) == FISHEYE:
        return Lens((k1, k2, k3, k4), FISHEYE)
    if GENERAL_MODELS.get(model) != RATIONAL:
        raise UserError(f"The camera model {model} is not supported. Undistort the photos first.")
    if model == RATIONAL or "k5" in values or "k6" in values:
        return Lens((k1, k2, p1, p2, k3, k4, k5, k6))
    return Lens.polynomial(k1, k2, k3, k4, p1, p2)
