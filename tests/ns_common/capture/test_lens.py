"""Undistortion, against the projections of pycolmap, nerfstudio and OpenCV."""

import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pycolmap
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from PIL import Image

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.lens import FISHEYE, Lens, Undistortion
from ns_common.capture.photo import Photo
from ns_common.errors import UserError
from ns_common.host.data.cameras import from_nerfstudio, lenses_of, to_nerfstudio
from ns_common.layouts import LoadOptions, load_capture
from ns_common.procedural.folder import write_folder
from tests.support.captures import AS_FORMAT_1, edit

SIDE = 128
COEFFICIENTS = {
    "k": -0.08,
    "k0": 0.06,
    "k1": -0.09,
    "k2": 0.05,
    "k3": -0.02,
    "k4": 0.03,
    "k5": -0.01,
    "k6": 0.02,
    "p0": 0.008,
    "p1": -0.012,
    "p2": 0.015,
    "sx1": 0.02,
    "sy1": -0.015,
    "s0": 0.02,
    "s1": -0.01,
    "s2": -0.015,
    "s3": 0.01,
    "omega": 0.8,
    "alpha": 0.55,
    "beta": 1.1,
}
MODELS = [name for name in pycolmap.CameraModelId.__members__ if name not in ("INVALID", "EQUIRECTANGULAR")]


def paint(rays):
    """Gives each direction a colour, so that a picture shows which ray each of its pixels saw."""
    return np.rint(127.5 + 127.5 * np.sin(9 * rays / np.linalg.norm(rays, axis=-1, keepdims=True))).astype(np.uint8)


def error(capture):
    """Measures, in levels of 255, how far the first photo's unmasked pixels are from what its pinhole camera sees."""
    camera, photo = replace(capture.cameras[0], pose=np.eye(4)), capture.photos[0]
    errors = np.abs(photo.pixels.numpy().astype(float) - paint(camera.rays(camera.pixel_centres())))
    return errors.mean() if photo.mask is None else errors[photo.mask.numpy()].mean()


def write_project(folder, model, binary=True):
    """Writes one photo through a COLMAP camera, and has pycolmap write the model."""
    camera = pycolmap.Camera.create_from_model_name(1, model, 100.0, 128, 96)
    values = COEFFICIENTS | {"f": 100, "fx": 100, "fy": 104, "cx": 62, "cy": 50, "w": 128, "h": 96}
    camera.params = [values[name.strip()] for name in camera.params_info.split(",")]
    pixels = np.stack(np.meshgrid(np.arange(128), np.arange(96)), -1).reshape(-1, 2) + 0.5
    rays = np.c_[np.nan_to_num(camera.cam_from_img(pixels)), np.ones(len(pixels))]
    (folder / "images").mkdir()
    Image.fromarray(paint(rays).reshape(96, 128, 3)).save(folder / "images/a.png")
    reconstruction = pycolmap.Reconstruction()
    reconstruction.add_camera_with_trivial_rig(camera)
    reconstruction.add_image_with_trivial_frame(pycolmap.Image("a.png", camera_id=1, image_id=1), pycolmap.Rigid3d())
    (folder / "sparse/0").mkdir(parents=True)
    (reconstruction.write_binary if binary else reconstruction.write_text)(folder / "sparse/0")


def write_lens(folder, focal, entries, pixels=None):
    """Writes a transforms.json of one square photo. By default it is an equidistant fisheye's."""
    camera = Camera(np.eye(4), focal, focal, SIDE / 2, SIDE / 2, SIDE, SIDE)
    if pixels is None:
        offsets = (camera.pixel_centres() - SIDE / 2) / focal
        angles = np.linalg.norm(offsets, axis=-1, keepdims=True)
        pixels = paint(np.dstack([offsets * np.sin(angles) / angles, np.cos(angles)]))
    write_folder(Capture([camera], [Photo(torch.from_numpy(pixels))], names=["a.png"]), folder)
    edit(folder, lambda meta: meta.update(entries))
    return pixels


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("model", MODELS)
def test_every_colmap_camera_model_is_undistorted(tmp_path, model, binary):
    write_project(tmp_path, model, binary)
    loaded = load_capture(tmp_path)
    assert error(loaded) < 0.6 and 85 < loaded.cameras[0].fx < 115
    assert loaded.photos[0].mask is None or loaded.photos[0].mask.float().mean() > 0.95


@pytest.mark.parametrize("binary", [True, False])
def test_a_colmap_panorama_is_refused(tmp_path, binary):
    write_project(tmp_path, "EQUIRECTANGULAR", binary)
    with pytest.raises(UserError, match="Equirectangular photos are not supported"):
        load_capture(tmp_path)


def test_undistorting_with_pycolmap_leaves_sigterm_to_the_trainer():
    script = """
import signal, sys
from ns_common.capture.lens import _pycolmap
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
_pycolmap()
signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 7


@pytest.mark.parametrize(
    ("kind", "distortion"),
    [
        (CameraType.PERSPECTIVE, (0.1, -0.05, 0.02, 0, 0.004, -0.003)),
        (CameraType.PERSPECTIVE, (0.05, -0.05, 0.02, 0.1, 0, 0)),
        (CameraType.FISHEYE, (0.05, -0.02, 0, 0, 0, 0)),
        (CameraType.FISHEYE, (0, 0, 0, 0, 0, 0)),
        (CameraType.FISHEYE624, (0.1, -0.05, 0.02, 0, 0, 0.01, 0.01, -0.015, 0.02, -0.01, -0.015, 0.01)),
    ],
)
def test_undistorted_photos_agree_with_nerfstudios_rays(kind, distortion):
    def picture(cameras):
        return paint(cameras.generate_rays(0).directions.numpy())

    lens = torch.tensor([distortion], dtype=torch.float32)
    cameras = Cameras(torch.eye(4)[None, :3], 110.0, 105.0, 78.0, 62.0, 160, 120, lens, kind)
    undistortion = Undistortion(*lenses_of(cameras), *from_nerfstudio(cameras))
    pixels = undistortion.photo(Photo(torch.from_numpy(picture(cameras)))).pixels.numpy()
    assert np.abs(pixels.astype(float) - picture(to_nerfstudio([undistortion.pinhole]))).mean() < 0.5


def test_a_rational_lens_in_transforms_json_is_undistorted(tmp_path):
    lens = {"k1": 0.4, "k2": -0.1, "p1": 0.003, "p2": -0.002, "k3": 0.02, "k4": 0.7, "k5": -0.05, "k6": 0.01}
    camera = pycolmap.Camera(model="FULL_OPENCV", width=SIDE, height=SIDE, params=[140, 140, 64, 64, *lens.values()])
    rays = camera.cam_from_img(np.stack(np.meshgrid(*[np.arange(SIDE) + 0.5] * 2), -1).reshape(-1, 2))
    write_lens(tmp_path, 140, lens, paint(np.c_[rays, np.ones(len(rays))]).reshape(SIDE, SIDE, 3))
    assert error(load_capture(tmp_path)) < 0.5


@pytest.mark.parametrize("degrees", [130, 170, 190, 220])
def test_a_wide_fisheyes_centre_keeps_its_resolution(tmp_path, degrees):
    focal = SIDE / np.radians(degrees)
    write_lens(tmp_path, focal, {"camera_model": "OPENCV_FISHEYE"})
    loaded = load_capture(tmp_path)
    assert loaded.cameras[0].fx == pytest.approx(focal) and loaded.photos[0].mask is None and error(loaded) < 1.2


def test_an_ordinary_lens_that_opencv_cannot_invert_keeps_its_resolution():
    camera = Camera(np.eye(4), 60, 60, 80, 60, 160, 120)
    lens = Lens((0, 0, 0, 0, 0, 0.3, 0, 0))
    assert Undistortion(lens, camera, crop=False).pinhole.fx < 6 and Undistortion(lens, camera).pinhole.fx == 60


@pytest.mark.parametrize("radius", [32, 0.25], ids=["in pixels", "as a share"])
def test_only_the_crop_circle_counts_at_any_size(tmp_path, radius):
    write_lens(tmp_path, 40, {"camera_model": "OPENCV_FISHEYE", "fisheye_crop_radius": radius})
    loaded = load_capture(tmp_path, LoadOptions(max_photo_side=SIDE // 2))
    distances = np.linalg.norm(loaded.cameras[0].pixel_centres() - SIDE / 4, axis=-1)
    assert np.array_equal(loaded.photos[0].mask, distances < 20 * np.tan(32 / 40))


def test_a_dataparsers_crop_radius_is_honoured():
    cameras = Cameras(torch.eye(4)[None, :3], 40.0, 40.0, 64.0, 64.0, SIDE, SIDE, camera_type=CameraType.FISHEYE)
    cameras.metadata = {"fisheye_crop_radius": 32.0}
    assert lenses_of(cameras) == [Lens((0, 0, 0, 0), FISHEYE, crop_radius=0.25)]


def test_what_lies_outside_the_frame_is_masked_and_has_no_depth():
    """This lens stretches its corners, so the pinhole camera's corners see past the photo's."""
    camera, photo = Camera(np.eye(4), 100, 100, 64, 48, 128, 96), Photo(torch.zeros(96, 128, 3, dtype=torch.uint8))
    undistortion = Undistortion(Lens((0.3,), "DIVISION"), camera)
    reference = pycolmap.Camera(model="DIVISION", width=128, height=96, params=[100, 100, 64, 48, 0.3])
    found = reference.img_from_cam(camera.rays(camera.pixel_centres()).reshape(-1, 3)).reshape(96, 128, 2)
    inside = (np.abs(found - (64, 48)) < (64.5, 48.5)).all(-1)
    assert inside.mean() < 0.9 and np.array_equal(undistortion.photo(photo).mask, inside)
    assert not undistortion.depth(np.ones((12, 16), np.float32))[~inside].any()
    left = torch.arange(128).expand(96, 128) < 64
    assert np.array_equal(undistortion.photo(replace(photo, mask=left)).mask[:, 62], inside[:, 62])
    assert not undistortion.photo(replace(photo, mask=left)).mask[:, 64:].any()


def test_what_lies_past_the_fold_of_a_polynomial_is_masked(tmp_path):
    """r - 0.3·r³ turns back at r² = 1/0.9, and what lies beyond would be a mirror image."""
    write_lens(tmp_path, 64, {"k1": -0.3})
    loaded = load_capture(tmp_path)
    camera, mask = replace(loaded.cameras[0], pose=np.eye(4)), loaded.photos[0].mask.numpy()
    beyond = np.linalg.norm(camera.rays(camera.pixel_centres())[..., :2], axis=-1) - 0.9**-0.5
    assert mask[beyond < -0.03].all() and (beyond > 0.03).any() and not mask[beyond > 0.03].any()


@pytest.mark.parametrize(("degrees", "options"), [(80, None), (170, AS_FORMAT_1)], ids=["narrow", "format 1"])
def test_a_narrow_fisheye_and_any_of_format_1_are_exactly_as_opencv_fits_them(tmp_path, degrees, options):
    focal = float(np.float32(SIDE / np.radians(degrees)))
    entries = {"camera_model": "OPENCV_FISHEYE"} | ({"fisheye_crop_radius": 20} if options else {})
    pixels = write_lens(tmp_path, focal, entries)
    lens = np.array([[focal, 0, 63.5], [0, focal, 63.5], [0, 0, 1]]), np.zeros(4)
    fit = cv2.fisheye.estimateNewCameraMatrixForUndistortRectify(*lens, (SIDE, SIDE), np.eye(3), balance=0)
    maps = cv2.fisheye.initUndistortRectifyMap(*lens, np.eye(3), fit, (SIDE, SIDE), cv2.CV_32FC1)
    loaded = load_capture(tmp_path, options)
    assert loaded.cameras[0].fx == fit[0, 0] and loaded.photos[0].mask is None
    expected = cv2.remap(pixels, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    assert np.array_equal(loaded.photos[0].pixels, expected)
