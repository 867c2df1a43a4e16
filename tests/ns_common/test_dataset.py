import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image
from scipy.spatial.transform import Rotation

from ns_common.errors import UserError
from ns_common.host.datamanager import CaptureDataManagerConfig
from ns_common.host.dataset import CaptureDataset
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
    dataset = CaptureDataset(DataparserOutputs([tmp_path / "a.png"], cameras), 1.0, 1600, (0, 0, 0))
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
    loaded = CaptureDataManagerConfig(data=tmp_path, dataparser=parser).setup().train_dataset.capture
    assert loaded.photos[0].pixels.shape == (40, 1600, 3) and loaded.cameras[0].cx == pytest.approx(800)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fl_x": np.nan}, r"0003\.png has no usable focal length"),
        ({"fl_y": 0}, r"0003\.png has no usable focal length"),
        ({"cx": np.inf}, r"0003\.png has no usable focal length"),
        ({"k1": np.nan}, "distortion coefficients"),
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
