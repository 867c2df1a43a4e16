"""`quark prepare`, on pictures of the courtyard whose true poses are known."""

import json
import subprocess

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter
from pillow_heif import register_heif_opener
from scipy.spatial import procrustes

from ns_common.camera import centres
from ns_common.procedural.courtyard import photograph
from tests.support.commands import read_split


@pytest.fixture(scope="module")
def walk():
    capture = photograph(10, 400, 300, turn=0.12)
    return capture.cameras, [Image.fromarray(photo.pixels.numpy()) for photo in capture.photos]


def frames_of(folder):
    return json.loads((folder / "transforms.json").read_text())["frames"]


def assert_true_poses(frames, cameras):
    assert procrustes(np.array([frame["transform_matrix"] for frame in frames])[:, :3, 3], centres(cameras))[2] < 2e-3


def test_photos_as_phones_save_them_become_a_capture_with_no_tags(in_process, walk, tmp_path, capsys):
    register_heif_opener()
    (source := tmp_path / "Mes phōtos").mkdir()
    for index, image in enumerate(walk[1]):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (48.0, 51.0, 30.0)})
        exif[ExifTags.Base.Model] = "Secret Phone" if index < 7 else "Other"
        if index == 3:
            image, exif[ExifTags.Base.Orientation] = image.rotate(90, expand=True), 6
        image = image.resize((480, 360)) if index >= 7 else image
        image.save(source / f"IMG {index + 5}.{'HEIC' if index == 1 else 'JPG'}", exif=exif, quality=95)
    Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)).save(
        source / "lens cap.png"
    )
    (source / "cut.jpg").write_bytes((source / "IMG 5.JPG").read_bytes()[:2000])
    (source / "._IMG 5.JPG").write_text("a resource fork")
    before = sorted(source.iterdir())

    in_process("quark", "prepare", source, out := tmp_path / "new/capture")
    said, frames = capsys.readouterr().out, frames_of(out)
    assert "Placed 10 of 11" in said and "left out: lens cap.png" in said and "cut.jpg" in said and "._IMG" not in said
    assert [(frame["w"], frame["h"]) for frame in frames] == [(400, 300)] * 7 + [(480, 360)] * 3
    assert_true_poses(frames, walk[0])
    assert sorted(path.name for path in out.iterdir()) == ["images", "sparse_pc.ply", "transforms.json"]
    for path in (out / "images").iterdir():
        assert not Image.open(path).getexif() and b"Secret" not in path.read_bytes()
    assert sorted(source.iterdir()) == before and len(read_split(out)[0].points) > 300
    with pytest.raises(SystemExit, match="nothing is overwritten"):
        in_process("quark", "prepare", source, out)


def test_a_turned_video_gives_its_sharp_frames_upright(in_process, walk, tmp_path):
    video = imageio_ffmpeg.write_frames(str(tmp_path / "stored.mp4"), (300, 400), fps=10, quality=9, macro_block_size=1)
    video.send(None)
    for index, image in enumerate(walk[1]):
        for repeat in range(3):
            video.send(
                np.asarray(image.filter(ImageFilter.GaussianBlur(2 * (repeat != index % 3))).rotate(-90, expand=True))
            )
    video.close()
    turn = "-display_rotation", "90", "-i", tmp_path / "stored.mp4", "-c", "copy", tmp_path / "-my walk.MOV"
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *turn], check=True)
    in_process("quark", "prepare", tmp_path / "-my walk.MOV", tmp_path / "out", "--frames", 10)
    frames = frames_of(tmp_path / "out")
    assert [frame["file_path"] for frame in frames] == [f"images/frame_{3 * i + i % 3:06d}.jpg" for i in range(10)]
    assert np.abs(np.asarray(Image.open(tmp_path / "out" / frames[0]["file_path"]), float) - walk[1][0]).mean() < 6
    assert_true_poses(frames, walk[0])


def test_a_failure_says_what_to_shoot_differently_and_leaves_nothing(in_process, tmp_path):
    (source := tmp_path / "wall").mkdir()
    with pytest.raises(SystemExit, match="no photos, and 0 videos"):
        in_process("quark", "prepare", source, tmp_path / "out")
    for index in range(4):
        Image.new("RGB", (200, 150), (200, 200, 190 + index)).save(source / f"{index}.jpg")
    with pytest.raises(SystemExit, match=r"Only 0 of 4 photos.*something with texture"):
        in_process("quark", "prepare", source, tmp_path / "out")
    (source / "cut.mp4").write_text("not a video")
    with pytest.raises(SystemExit, match="is not a video"):
        in_process("quark", "prepare", source / "cut.mp4", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]
