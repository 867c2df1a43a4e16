"""Writing, editing, loading and comparing captures on disk."""

import json

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from ns_common.layouts import load_capture
from ns_common.procedural.folder import write_folder
from ns_common.training.record import RunRecord

AS_FORMAT_1 = RunRecord.of_format_1(None, {}).reading
"""A run of format 1 reads its capture with these options."""


def write_colmap(capture, folder):
    """Writes a text model, in which every photo has a pinhole camera of its own."""
    folder.mkdir(parents=True)
    cameras, images, points = [], [], []
    for index, (camera, name) in enumerate(zip(capture.cameras, capture.names, strict=True), 1):
        intrinsics = f"{camera.fx} {camera.fy} {camera.cx} {camera.cy}"
        cameras.append(f"{index} PINHOLE {camera.width} {camera.height} {intrinsics}")
        view = camera.world_to_camera
        row = [index, *Rotation.from_matrix(view[:3, :3]).as_quat(scalar_first=True), *view[:3, 3], index, name]
        images += [" ".join(map(str, row)), "1 1 -1"]
    for index, (point, colour) in enumerate(zip(capture.points, capture.point_colours, strict=True), 1):
        points.append(" ".join(map(str, [index, *point, *colour, 0.5, 1, 0])))
    for name, lines in ("cameras", cameras), ("images", images), ("points3D", points):
        (folder / f"{name}.txt").write_text("\n".join(lines) + "\n")


def write_mask(path, share, size=(112, 80)):
    """Writes a mask that hides this share of a photo, on the left."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(255) * (np.indices(size[::-1])[1] >= share * size[0])).save(path)


def write_scannetpp(capture, scene, held_out):
    """Writes a ScanNet++ scene, whose masks each hide a quarter of their photo."""
    write_folder(capture, folder := scene / "dslr/nerfstudio")
    (folder / "images").rename(scene / "dslr/resized_images")
    frames = json.loads((folder / "transforms.json").read_text())["frames"]
    meta = {key: frames[0][key] for key in ("fl_x", "fl_y", "cx", "cy", "w", "h")} | {"frames": [], "test_frames": []}
    for index, (name, frame) in enumerate(zip(capture.names, frames, strict=True)):
        write_mask(scene / "dslr/resized_anon_masks" / name, 0.25)
        entry = {"file_path": name, "mask_path": name, "transform_matrix": frame["transform_matrix"]}
        meta["test_frames" if index in held_out else "frames"].append(entry)
    (folder / "transforms.json").write_text(json.dumps(meta | {"camera_model": "OPENCV_FISHEYE", "has_mask": True}))


def load(folder, **arguments):
    """Loads the photos to train on."""
    return load_capture(folder, **arguments).split("train")


def edit(folder, change, name="transforms.json"):
    """Lets `change` alter a capture's transforms.json in place, and saves the result under `name`."""
    meta = json.loads((folder / "transforms.json").read_text())
    change(meta)
    (folder / name).write_text(json.dumps(meta))


def assert_same(ours, clean, points=True):
    """Compares two captures up to a world transform, which a layout may choose."""

    def described(one):
        first = one.cameras[0].world_to_camera
        poses = np.stack([first @ camera.pose for camera in one.cameras])
        unit = np.linalg.norm(poses[-1, :3, 3])
        poses[:, :3, 3] /= unit
        moved = (one.points @ first[:3, :3].T + first[:3, 3]) / unit
        return poses, [camera.intrinsics for camera in one.cameras], moved if points else 0

    for own, expected in zip(described(ours), described(clean), strict=True):
        np.testing.assert_allclose(own, expected, atol=2e-4)
    for own, expected in zip(ours.photos, clean.photos, strict=True):
        assert torch.equal(own.pixels, expected.pixels) and np.array_equal(own.mask, expected.mask)
