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
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from PIL import Image
from plyfile import PlyData
from scipy.ndimage import center_of_mass
from scipy.spatial.transform import Rotation

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.host.cameras import lenses_of
from ns_common.host.datamanager import CaptureDataManagerConfig
from ns_common.host.dataset import CaptureDataset
from ns_common.photo import Photo
from ns_common.photo_cache import PhotoCache
from ns_common.procedural.courtyard import photograph
from ns_common.procedural.folder import write_folder


def test_every_8th_photo_in_name_order_is_held_out(capture, capture_folder, tmp_path):
    folder = shutil.copytree(capture_folder, tmp_path / "shuffled")
    meta = json.loads((folder / "transforms.json").read_text())
    meta["frames"].reverse()
    (folder / "transforms.json").write_text(json.dumps(meta))
    data = CaptureDataManagerConfig(data=folder).setup()
    assert data.eval_dataset.capture.names == ["0000.png", "0008.png", "0016.png"]
    assert data.train_dataset.capture.names == [name for index, name in enumerate(capture.names) if index % 8]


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


@pytest.mark.parametrize("parser", [NerfstudioDataParserConfig(), ColmapDataParserConfig()])
def test_a_named_parser_gives_its_points_in_the_cameras_frame(capture, capture_folder, tmp_path, parser):
    folder = shutil.copytree(capture_folder, tmp_path / "both")
    write_colmap(capture, folder / "colmap/sparse/0")
    loaded = CaptureDataManagerConfig(data=folder, dataparser=parser).setup().train_dataset.capture

    def pixels(of, name):
        u, v, z = of.cameras[of.names.index(name)].projection @ np.c_[of.points, np.ones(len(of.points))].T
        return u / z, v / z

    np.testing.assert_allclose(pixels(loaded, "0003.png"), pixels(capture, "0003.png"), atol=1e-3)
    assert np.array_equal(loaded.point_colours, capture.point_colours)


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
    dataset = CaptureDataset(
        DataparserOutputs([tmp_path / "a.png"], cameras, metadata={"lenses": lenses_of(cameras)}),
        1.0,
        1600,
        (0, 0, 0),
        PhotoCache(0),
    )
    assert dataset.cameras.distortion_params is None
    assert (dataset[0]["image"] - paint(dataset.cameras)).abs().mean() < 0.002


def test_missing_files_are_named_and_the_rest_are_used(capture_folder, tmp_path, capsys):
    folder = shutil.copytree(capture_folder, tmp_path / "gaps")
    for name in "0000.png", "0003.png":
        (folder / "images" / name).unlink()
    data = CaptureDataManagerConfig(data=folder).setup()
    assert len(data.train_dataset) == 13 and data.eval_dataset.capture.names == ["0008.png", "0016.png"]
    assert "0003.png" in capsys.readouterr().out


def test_a_transforms_file_saved_on_windows_reads_the_same(capture_folder, tmp_path):
    folder = shutil.copytree(capture_folder, tmp_path / "windows")
    text = (folder / "transforms.json").read_text().replace("images/", "images\\\\")
    (folder / "transforms.json").write_text(text, "utf-8-sig", newline="\r\n")
    ours, clean = (
        CaptureDataManagerConfig(data=data).setup().train_dataset.capture for data in (folder, capture_folder)
    )
    assert ours.names == clean.names and np.array_equal(ours.points, clean.points)
    assert np.array_equal(ours.cameras[3].pose, clean.cameras[3].pose)
    assert torch.equal(ours.photos[3].pixels, clean.photos[3].pixels)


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
    turn, origin = Rotation.random(rng=3).as_matrix(), np.array([4.5e8, 5.2e9, 3e5])
    move = np.vstack([np.c_[1000 * turn, origin], (0, 0, 0, 1)])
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
        data = CaptureDataManagerConfig(data=folder).setup(test_mode=mode)
        assert len(data.train_dataset) == 12 and data.eval_dataset.capture.names == names


def test_times_are_read_and_brought_within_the_sliders_range(film, tmp_path):
    write_folder(
        replace(film, cameras=[replace(camera, time=30 + 4 * camera.time) for camera in film.cameras]), tmp_path
    )
    loaded = load(tmp_path)
    assert [camera.time for camera in loaded.cameras] == [0] * 4 + [0.5] * 4 + [1] * 5
    loaded.save(tmp_path / "saved")
    assert Capture.load(tmp_path / "saved").cameras[5].time == 0.5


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
