"""What is learnt of a photo's camera: its focal length, and whether it sees all round."""

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo
from PIL.TiffImagePlugin import IFDRational
from scipy.spatial.transform import Rotation

from ns_common.camera import Camera, look_at
from ns_common.errors import UserError
from ns_common.procedural.courtyard import courtyard
from ns_common.procedural.tracer import trace
from tests.support.raw_inputs import ffmpeg, read_images, walk, write_video

SENSOR = {"FocalLength": 50.0, "FocalPlaneXResolution": 600 / 36 * 25.4}
"""A 50 mm lens on a sensor 36 mm wide that has 600 pixels across."""
RECORDED = {"FocalPlaneXResolution": 6000 / 36 * 25.4, "ExifImageWidth": 6000, "ExifImageHeight": 4000}
GPANO = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description GPano:ProjectionType="equirectangular"/></x:xmpmeta>'


@pytest.mark.parametrize(
    ("tags", "focal_length"),
    [
        (SENSOR, 50 / 36 * 300),
        (SENSOR | {"FocalPlaneXResolution": 600 / 3.6, "FocalPlaneResolutionUnit": 3}, 50 / 36 * 300),
        (SENSOR | {"FocalPlaneXResolution": 600 / 36, "FocalPlaneResolutionUnit": 4}, 50 / 36 * 300),
        pytest.param(SENSOR | RECORDED, 50 / 36 * 300, id="shrunk since"),
        pytest.param(SENSOR | RECORDED | {"Orientation": 6}, 50 / 36 * 300, id="portrait"),
        pytest.param(SENSOR | RECORDED | {"ExifImageHeight": 4500}, None, id="cropped since"),
        pytest.param(SENSOR | RECORDED | {"ExifImageWidth": 600, "ExifImageHeight": 400}, None, id="stale resolution"),
        pytest.param(SENSOR | {"FocalLength": IFDRational(0, 0)}, None, id="manual lens"),
        (SENSOR | {"FocalLengthIn35mmFilm": 0}, 50 / 36 * 300),
        ({"FocalLength": 4.2, "FocalLengthIn35mmFilm": 27}, 27 / 36 * 300),
        ({"FocalLength": 4.2}, None),
    ],
)
def test_the_focal_length_prior_follows_the_tags(tmp_path, tags, focal_length):
    exif = Image.Exif()
    for name, value in tags.items():
        (exif if name == "Orientation" else exif.get_ifd(ExifTags.IFD.Exif))[ExifTags.Base[name]] = value
    Image.new("RGB", (600, 400)).save(tmp_path / "photo.jpg", exif=exif)
    [record], _, _ = read_images(tmp_path, tmp_path / "images", max_side=300)
    assert record.camera.focal_length == (focal_length and pytest.approx(focal_length, rel=1e-3))


@pytest.fixture(scope="module")
def sphere():
    """An equirectangular picture of the courtyard, sampled from the six faces of a cube."""
    longitude, latitude = np.meshgrid(np.radians(np.arange(360) + 0.5), np.radians(89.5 - np.arange(180)))
    rays = np.stack([np.cos(longitude), np.sin(longitude), np.tan(latitude)], -1)
    solids, eye, pixels = courtyard(np.random.default_rng(0)), np.array([1.5, 0.4, 1.4]), np.zeros((180, 360, 3), "u1")
    for axes, degrees in ("y", 0), ("y", 90), ("y", 180), ("y", 270), ("x", 90), ("x", 270):
        pose = np.eye(4)
        pose[:3] = np.column_stack([Rotation.from_euler(axes, degrees, degrees=True).as_matrix(), eye])
        x, y, z = (camera := Camera(pose, 63, 63, 64, 64, 128, 128)).project(eye + rays.reshape(-1, 3))
        seen = (z > 0) & (np.minimum(x, y) >= 0) & (np.maximum(x, y) < 128)
        pixels.reshape(-1, 3)[seen] = trace(solids, camera)[0][y[seen].astype(int), x[seen].astype(int)]
    return pixels


def test_360_photos_and_videos_with_no_tags_are_refused_by_their_pixels(tmp_path, sphere):
    turning = [np.roll(sphere, shift, axis=1) for shift in (0, 70, 200)]
    (source := tmp_path / "photos").mkdir()
    for index, pixels in enumerate(turning):
        Image.fromarray(pixels).save(source / f"{index}.jpg")
    for path in source, write_video(tmp_path / "tour.mp4", turning):
        with pytest.raises(UserError, match="is a 360° panorama"):
            read_images(path, tmp_path / f"{path.name} images")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_a_photo_tagged_as_360_is_refused_whatever_it_shows(tmp_path, suffix):
    (text := PngInfo()).add_itxt("XML:com.adobe.xmp", GPANO)
    walk()[1][0].save(tmp_path / f"sphere{suffix}", xmp=GPANO, pnginfo=text, tiffinfo={ExifTags.Base.XMLPacket: GPANO})
    with pytest.raises(UserError, match=f"sphere{suffix} is a 360° panorama"):
        read_images(tmp_path, tmp_path / "images")


def test_a_video_tagged_as_360_is_refused_whatever_it_shows(tmp_path):
    """The tag is the box of Google's first spherical video format, appended to the track."""
    data = write_video(tmp_path / "plain.mp4", walk()[1][:2]).read_bytes()
    fields = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "x", "ProjectionType": "equirectangular"}
    xml = "".join(f"<GSpherical:{key}>{value}</GSpherical:{key}>" for key, value in fields.items()).encode()
    box = (24 + len(xml)).to_bytes(4, "big") + b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml
    tagged = bytearray(data)
    for name in b"moov", b"trak":
        start = data.rindex(name) - 4
        size = int.from_bytes(data[start : start + 4], "big")
        tagged[start : start + 4] = (size + len(box)).to_bytes(4, "big")
    (tmp_path / "tagged.mp4").write_bytes(tagged[: start + size] + box + tagged[start + size :])
    ffmpeg("-i", tmp_path / "tagged.mp4", "-c", "copy", tmp_path / "tagged.mkv")
    for name in "tagged.mp4", "tagged.mkv":
        with pytest.raises(UserError, match=f"{name} is a 360° panorama"):
            read_images(tmp_path / name, tmp_path / f"{name} images")


@pytest.mark.parametrize("kind", ["plain", "letterboxed", "pillarboxed", "on a backdrop", "mirrored", "horizon"])
def test_ordinary_photos_twice_as_wide_as_high_are_accepted(tmp_path, kind):
    pose = look_at(np.array([2.7, 0, 1.8]), np.array([0, 0, 0.8]))
    pixels = trace(courtyard(np.random.default_rng(0)), Camera(pose, 300, 300, 200, 100, 400, 200))[0]
    if kind in ("letterboxed", "pillarboxed", "mirrored"):
        pixels[:10] = pixels[-10:] = 0
    if kind == "pillarboxed":
        pixels[:, :6] = pixels[:, -6:] = 0
    if kind == "mirrored":
        pixels[:, 200:] = pixels[:, 199::-1]
    if kind in ("on a backdrop", "horizon"):
        subject, pixels = pixels[50:150, 120:280], np.full_like(pixels, 240)
        pixels[100:] = 90 if kind == "horizon" else 240
        pixels[50:150, 120:280] = subject
    Image.fromarray(pixels).save(tmp_path / "wide.jpg")
    assert len(read_images(tmp_path, tmp_path / "images")[0]) == 1
