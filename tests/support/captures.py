"""Writing, editing, loading and comparing captures on disk."""

import json

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from ns_common.host.datamanager import CaptureDataManagerConfig


def write_colmap(capture, folder):
    camera = capture.cameras[0]
    folder.mkdir(parents=True)
    (folder / "cameras.txt").write_text(
        f"1 PINHOLE {camera.width} {camera.height} {camera.fx} {camera.fy} {camera.cx} {camera.cy}\n"
    )
    images, points = [], []
    for index, (camera, name) in enumerate(zip(capture.cameras, capture.names, strict=True), 1):
        view = camera.world_to_camera
        row = [index, *Rotation.from_matrix(view[:3, :3]).as_quat(scalar_first=True), *view[:3, 3], 1, name]
        images += [" ".join(map(str, row)), "1 1 -1"]
    for index, (point, colour) in enumerate(zip(capture.points, capture.point_colours, strict=True), 1):
        points.append(" ".join(map(str, [index, *point, *colour, 0.5, 1, 0])))
    (folder / "images.txt").write_text("\n".join(images) + "\n")
    (folder / "points3D.txt").write_text("\n".join(points) + "\n")


def load(folder, **settings):
    data = CaptureDataManagerConfig(data=folder, **settings).setup(test_mode="test")
    data.check()
    return data.train_dataset.capture


def edit(folder, change, name="transforms.json"):
    meta = json.loads((folder / "transforms.json").read_text())
    change(meta)
    (folder / name).write_text(json.dumps(meta))


def assert_same(ours, clean, points=True):
    """Up to a turn of the world, which a layout may choose."""

    def described(one):
        first = one.cameras[0].world_to_camera
        poses = np.stack([first @ camera.pose for camera in one.cameras])
        unit = np.linalg.norm(poses[-1, :3, 3])
        poses[:, :3, 3] /= unit
        moved = (one.points @ first[:3, :3].T + first[:3, 3]) / unit
        return poses, [camera.intrinsics for camera in one.cameras], moved if points else 0

    for own, expected in zip(described(ours), described(clean), strict=True):
        np.testing.assert_allclose(own, expected, atol=2e-4)
    assert all(torch.equal(a.pixels, b.pixels) for a, b in zip(ours.photos, clean.photos, strict=True))
