"""Each layout, however it was saved, reads as the clean capture does."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from plyfile import PlyData
from scipy.spatial.transform import Rotation

from ns_common.errors import UserError
from ns_common.layouts import load_capture
from ns_common.procedural.folder import write_folder
from tests.support.captures import assert_same, edit, load, write_colmap, write_scannetpp


def test_every_8th_photo_in_name_order_is_held_out(capture, capture_folder, tmp_path):
    folder = shutil.copytree(capture_folder, tmp_path / "shuffled")
    meta = json.loads((folder / "transforms.json").read_text())
    meta["frames"].reverse()
    (folder / "transforms.json").write_text(json.dumps(meta))
    loaded = load_capture(folder)
    assert loaded.split("test").names == ["0000.png", "0008.png", "0016.png"]
    assert loaded.split("train").names == [name for index, name in enumerate(capture.names) if index % 8]


def test_a_transforms_file_saved_on_windows_reads_the_same(capture_folder, tmp_path):
    folder = shutil.copytree(capture_folder, tmp_path / "windows")
    text = (folder / "transforms.json").read_text().replace("images/", "images\\\\")
    (folder / "transforms.json").write_text(text, "utf-8-sig", newline="\r\n")
    ours, clean = load(folder), load(capture_folder)
    assert ours.names == clean.names and np.array_equal(ours.points, clean.points)
    assert np.array_equal(ours.cameras[3].pose, clean.cameras[3].pose)
    assert torch.equal(ours.photos[3].pixels, clean.photos[3].pixels)


def as_colmap(capture, folder):
    (folder / "transforms.json").unlink()
    write_colmap(capture, folder / "sparse/0")


def as_colmap_saved_on_windows(capture, folder):
    names = [f"my café {name}" for name in capture.names]
    for name, new in zip(capture.names, names, strict=True):
        (folder / "images" / name).rename(folder / "images" / new)
    as_colmap(replace(capture, names=names), folder)
    for path in (folder / "sparse/0").iterdir():
        path.write_text("# A comment\n" + path.read_text().replace("1 1 -1\n", ""), "utf-8-sig", newline="\r\n")


def as_binary_colmap(capture, folder):
    as_colmap(capture, folder)
    (folder / "colmap/sparse/0").mkdir(parents=True)
    colmap.write_model(*colmap.read_model(str(folder / "sparse/0"), ".txt"), str(folder / "colmap/sparse/0"), ".bin")
    shutil.rmtree(folder / "sparse")


def as_real_forward_facing(capture, folder):
    """Only its quarter-size photos fit."""
    as_colmap(replace(capture, cameras=[camera.scaled(16) for camera in capture.cameras]), folder)
    (folder / "images").rename(folder / "images_16")
    write_folder(capture.scaled(16), folder / "large")
    (folder / "large/images").rename(folder / "images")
    shutil.rmtree(folder / "large")


def as_dl3dv(capture, folder):
    """It lists 4K photos, and ships a downscaled folder alone, beside a copy for another trainer."""

    def enlarge(meta):
        for frame in meta["frames"]:
            frame |= {key: 4 * frame[key] for key in ("fl_x", "fl_y", "cx", "cy", "w", "h")}

    edit(folder, enlarge)
    (folder / "images").rename(folder / "images_4")
    entries = list(folder.iterdir())
    write_colmap(capture, folder / "gaussian_splat/sparse/0")
    (folder / "nerfstudio").mkdir()
    for entry in entries:
        entry.rename(folder / "nerfstudio" / entry.name)


def as_instant_ngp(capture, folder):
    def strip(meta):
        meta["camera_model"] = "opencv "
        meta["camera_angle_x"] = 2 * np.arctan(0.5 / 0.9)
        meta["frames"] = [
            {"file_path": "./" + f["file_path"][:-4], "transform_matrix": f["transform_matrix"]} for f in meta["frames"]
        ]

    edit(folder, strip)


def with_a_frame_listed_twice(capture, folder):
    edit(folder, lambda meta: meta["frames"].append(meta["frames"][0] | {"file_path": "./images/0000.png"}))


def with_text_points_saved_on_windows(capture, folder):
    points = PlyData.read(folder / "sparse_pc.ply", mmap=False)
    PlyData(points.elements, text=True).write(folder / "sparse_pc.ply")
    (folder / "sparse_pc.ply").write_text((folder / "sparse_pc.ply").read_text() + "\n", "utf-8-sig", newline="\r\n")


def with_an_accent_in_the_points_header(capture, folder):
    path = folder / "sparse_pc.ply"
    path.write_bytes(path.read_bytes().replace(b"\nelement", " \ncomment From café.e57\nelement".encode(), 1))


def in_another_case(capture, folder):
    for path in (folder / "images").iterdir():
        path.rename(path.with_suffix(".PNG"))


def on_a_map_in_millimetres(capture, folder):
    rotation, origin = Rotation.random(rng=3).as_matrix(), np.array([4.5e8, 5.2e9, 3e5])
    move = np.vstack([np.c_[1000 * rotation, origin], (0, 0, 0, 1)])
    cameras = [replace(camera, pose=move @ camera.pose @ np.diag([1e-3, 1e-3, 1e-3, 1])) for camera in capture.cameras]
    as_colmap(replace(capture, cameras=cameras, points=capture.points @ move[:3, :3].T + origin), folder)


@pytest.mark.parametrize(
    "save",
    [
        as_colmap,
        as_colmap_saved_on_windows,
        as_binary_colmap,
        as_real_forward_facing,
        as_dl3dv,
        as_instant_ngp,
        with_a_frame_listed_twice,
        with_text_points_saved_on_windows,
        with_an_accent_in_the_points_header,
        in_another_case,
        on_a_map_in_millimetres,
    ],
)
def test_each_layout_is_found_and_reads_the_same(capture, capture_folder, tmp_path, save):
    folder = shutil.copytree(capture_folder, tmp_path / "other")
    save(capture, folder)
    assert_same(load(folder), load(capture_folder))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_colmap_text_in_another_encoding_is_named(capture, capture_folder, tmp_path, encoding):
    as_colmap(capture, folder := shutil.copytree(capture_folder, tmp_path / "other"))
    (path := folder / "sparse/0/images.txt").write_text("# café\n" + path.read_text(), encoding)
    with pytest.raises(UserError, match=r"images\.txt is not UTF-8"):
        load(folder)


def test_a_blender_set_keeps_its_own_split(capture_folder, tmp_path):
    folder = shutil.copytree(capture_folder, tmp_path / "blender")
    for split, chosen in ("train", slice(5, None)), ("val", slice(2)), ("test", slice(2, 5)):
        edit(folder, lambda meta, chosen=chosen: meta.update(frames=meta["frames"][chosen]), f"transforms_{split}.json")
    (folder / "transforms.json").unlink()
    for mode, names in ("val", ["0000.png", "0001.png"]), ("test", ["0002.png", "0003.png", "0004.png"]):
        assert len(load(folder).cameras) == 12 and load_capture(folder).split(mode).names == names


@pytest.mark.parametrize("typed", ["", "dslr", "dslr/nerfstudio", "dslr/nerfstudio/transforms.json"])
def test_scannetpp_opens_with_its_masks_and_its_own_split(capture, tmp_path, typed):
    write_scannetpp(capture.subset(range(4)), tmp_path, held_out=[1, 2])
    write_colmap(capture.subset([0]), tmp_path / "iphone/sparse")
    loaded = load_capture(tmp_path / typed)
    assert loaded.split("train").names == ["0000.png", "0003.png"]
    assert loaded.split("test").names == loaded.split("val").names == ["0001.png", "0002.png"]
    assert all(0.7 < photo.mask.float().mean() < 0.8 for photo in loaded.photos)


def test_times_are_read_and_brought_within_the_sliders_range(film, tmp_path):
    write_folder(
        replace(film, cameras=[replace(camera, time=30 + 4 * camera.time) for camera in film.cameras]), tmp_path
    )
    loaded = load(tmp_path)
    assert [camera.time for camera in loaded.cameras] == [0] * 4 + [0.5] * 4 + [1] * 5
