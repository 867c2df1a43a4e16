"""Lenses, photos and memory, and the captures that are refused."""

import json
import shutil
import weakref
from contextlib import nullcontext
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image
from scipy.ndimage import center_of_mass

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.capture.photo_cache import PhotoCache
from ns_common.errors import UserError
from ns_common.host.cameras import from_nerfstudio, lenses_of, to_nerfstudio
from ns_common.host.datamanager import CaptureDataManagerConfig
from ns_common.layouts import LoadOptions
from ns_common.layouts.frame_files import FrameFiles
from ns_common.layouts.readers.listing import Frame
from ns_common.procedural.courtyard import photograph
from ns_common.procedural.folder import write_folder
from tests.support.captures import assert_same, edit, load, write_colmap


@pytest.mark.parametrize(
    ("kind", "distortion"),
    [
        (CameraType.PERSPECTIVE, (0.1, -0.05, 0.02, 0, 0.004, -0.003)),
        (CameraType.PERSPECTIVE, (0.05, -0.05, 0.02, 0.1, 0, 0)),
        (CameraType.FISHEYE, (0.05, -0.02, 0, 0, 0, 0)),
        (CameraType.FISHEYE, (0, 0, 0, 0, 0, 0)),
    ],
)
def test_undistorted_photos_agree_with_nerfstudios_rays(tmp_path, kind, distortion):
    """A photo whose colour is a function of the ray must be that same function through the pinhole camera."""

    def paint(cameras):
        rays = cameras.generate_rays(0).directions
        return 0.5 + 0.5 * torch.sin(12 * rays)

    lens = torch.tensor(distortion, dtype=torch.float32)
    cameras = Cameras(
        torch.eye(4)[None, :3], 110.0, 105.0, 78.0, 62.0, 160, 120, distortion_params=lens, camera_type=kind
    )
    Image.fromarray((paint(cameras) * 255).round().byte().numpy()).save(tmp_path / "a.png")
    frame = Frame(tmp_path / "a.png", *from_nerfstudio(cameras), *lenses_of(cameras))
    files = FrameFiles([frame], LoadOptions(), 1.0, PhotoCache(0))
    assert (files.photos[0].pixels / 255 - paint(to_nerfstudio(files.cameras))).abs().mean() < 0.002


def test_missing_files_are_named_and_the_rest_are_used(capture_folder, tmp_path, capsys):
    folder = shutil.copytree(capture_folder, tmp_path / "gaps")
    for name in "0000.png", "0003.png":
        (folder / "images" / name).unlink()
    data = CaptureDataManagerConfig(data=folder).setup()
    assert len(data.train_dataset) == 13 and data.eval_dataset.capture.names == ["0008.png", "0016.png"]
    assert "0003.png" in capsys.readouterr().out


@pytest.mark.parametrize("parser", [NerfstudioDataParserConfig(), ColmapDataParserConfig()])
def test_large_photos_are_shrunk_with_no_prompt_and_no_write(capture, tmp_path, parser):
    cameras, photos = (
        [camera.resized(2000, 50) for camera in capture.cameras],
        [photo.resized(2000, 50) for photo in capture.photos],
    )
    large = replace(capture, cameras=cameras, photos=photos)
    write_folder(large, tmp_path)
    write_colmap(large, tmp_path / "colmap/sparse/0")
    before = sorted(tmp_path.rglob("*"))
    data = CaptureDataManagerConfig(data=tmp_path, dataparser=parser).setup()
    loaded = data.train_dataset.capture
    assert "1600×40 (stored at 2000×50)" in data.summary()
    assert loaded.photos[0].pixels.shape == (40, 1600, 3) and loaded.cameras[0].cx == pytest.approx(800)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fl_x": np.nan}, r"0003\.png has no usable focal length"),
        ({"fl_x": None}, r"0003\.png has an entry of the wrong form"),
        ({"fl_y": 0}, r"0003\.png has no usable focal length"),
        ({"cx": np.inf}, r"0003\.png has no usable focal length"),
        ({"k1": np.nan}, "distortion coefficients"),
        ({"file_path": "images/0002.png"}, r"0002\.png is listed twice, with different poses"),
        ({"transform_matrix": np.diag([1, 1, 0, 1]).tolist()}, r"0003\.png is singular"),
        ({"transform_matrix": np.full((4, 4), np.nan).tolist()}, "not finite"),
    ],
)
def test_an_impossible_camera_is_refused(capture_folder, tmp_path, change, message):
    folder = shutil.copytree(capture_folder, tmp_path / "bad")
    meta = json.loads((folder / "transforms.json").read_text())
    meta["frames"][3] |= change
    (folder / "transforms.json").write_text(json.dumps(meta))
    with pytest.raises(UserError, match=message):
        CaptureDataManagerConfig(data=folder).setup()


def test_photos_past_the_memory_budget_are_read_again(capture_folder, tmp_path):
    folder = shutil.copytree(capture_folder, tmp_path / "copy")
    loaded = load(folder, photo_memory=3.5 * 112 * 80 * 3 / 1e9)
    assert_same(loaded, load(capture_folder))
    held = [weakref.ref(photo) for photo in loaded.photos]
    assert [photo() is not None for photo in held] == [False] * 11 + [True] * 3
    (folder / "images/0005.png").write_bytes((folder / "images/0005.png").read_bytes()[:-900])
    with pytest.raises(UserError, match=r"0005\.png"):
        load(folder, photo_memory=0)


def test_memory_is_set_aside_for_the_photos_that_are_yet_to_be_read(capture_folder, monkeypatch):
    monkeypatch.setattr(PhotoCache, "_filling", weakref.WeakSet())
    loaded = load(capture_folder, photo_memory=13 * 112 * 80 * 3 / 1e9)
    assert 0 < PhotoCache.bytes_to_come() < 13 * 112 * 80 * 3
    assert len(list(loaded.photos)) == 14 and PhotoCache.bytes_to_come() == 0


def test_one_photo_of_another_size_is_refused_but_all_alike_are_followed(capture, capture_folder, tmp_path, capsys):
    folder = shutil.copytree(capture_folder, tmp_path / "resized")
    for index, (name, photo) in enumerate(zip(capture.names, capture.photos, strict=True)):
        Image.fromarray(photo.resized(56, 40).pixels.numpy()).save(folder / "images" / name)
        if index == 0:
            with pytest.raises(UserError, match=r"0000\.png is 56×40, but its camera is 112×80"):
                load(folder)
    assert load(folder).cameras[0].fx == pytest.approx(0.9 * 56) and "is 56×40, but" in capsys.readouterr().out


def test_masks_may_be_on_some_frames_only(capture_folder, tmp_path):
    folder = shutil.copytree(capture_folder, tmp_path / "masked")
    Image.fromarray(np.uint8(255) * (np.indices((80, 112, 3))[1] >= 32)).save(folder / "mask.png")
    edit(folder, lambda meta: meta["frames"][2].update(mask_path="mask.png"))
    first, second, *_ = load(folder).photos
    assert first.mask is None and second.mask.sum() == 80 * 80


def test_a_rational_lens_is_undone(tmp_path):
    """Dots drawn through OpenCV's own projection must land where the pinhole camera puts them."""
    lens = {"k1": 0.4, "k2": -0.1, "p1": 0.003, "p2": -0.002, "k3": 0.02, "k4": 0.7, "k5": -0.05, "k6": 0.01}
    points, matrix = (
        np.array([[0.45, 0.3, 1], [-0.4, 0.1, 1]]),
        np.array([[200.0, 0, 127.5], [0, 200, 95.5], [0, 0, 1]]),
    )
    dots = cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, np.array([*lens.values()]))[0][:, 0]
    y, x = np.indices((192, 256))
    image = [255 * np.exp(-((x - u) ** 2 + (y - v) ** 2) / 8) for u, v in dots]
    photo = Photo(torch.tensor(np.dstack([*image, 0 * x])).round().byte())
    write_folder(
        Capture([Camera(np.eye(4), 200, 200, 128, 96, 256, 192)] * 2, [photo] * 2, names=["a.png", "b.png"]), tmp_path
    )
    edit(tmp_path, lambda meta: meta.update(lens))
    loaded = load(tmp_path)
    expected = replace(loaded.cameras[0], pose=np.eye(4)).project(points)[:2].T
    found = [center_of_mass(loaded.photos[0].pixels[..., dot].numpy())[::-1] for dot in range(2)]
    np.testing.assert_allclose(np.add(found, 0.5), expected, atol=0.15)


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        (lambda points: points, None),
        (lambda points: points[:, [0, 2, 1]] * (1, -1, 1), "not where the photos' features are"),
        (lambda points: np.add(points, (0, 0, 1000)), "no camera sees them"),
    ],
)
def test_points_in_other_coordinates_are_refused(tmp_path, move, cause):
    capture = photograph(9, 320, 240, turn=1 / 6)
    write_folder(replace(capture, points=move(capture.points), point_colours=0 * capture.point_colours), tmp_path)
    with pytest.raises(UserError, match=cause) if cause else nullcontext():
        assert len(load(tmp_path).points) == len(capture.points)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit(folder, lambda meta: meta.update(frames=[{}] * 50_001)), "50,001 photos, and the limit"),
        (lambda folder: edit(folder, lambda meta: meta["frames"][1].update(w=10**5, h=10**5)), "pixels, and the limit"),
        (lambda folder: edit(folder, lambda meta: meta.update(camera_model="EQUIRECTANGULAR")), "ns-process-data"),
        (lambda folder: (folder / "sparse_pc.ply").write_text("ply\nelement vertex 999999999999\n"), "absurd size"),
    ],
)
def test_what_is_past_a_limit_is_refused(capture_folder, tmp_path, damage, message):
    damage(shutil.copytree(capture_folder, tmp_path / "past"))
    with pytest.raises(UserError, match=message):
        load(tmp_path / "past")
