"""`quark prepare`, on pictures of the courtyard whose true poses are known."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image, ImageFilter
from pillow_heif import register_heif_opener
from scipy.spatial import procrustes
from scipy.spatial.transform import Rotation

from ns_common.camera import Camera, centres, look_at
from ns_common.layouts.loading import load_capture
from ns_common.procedural.courtyard import courtyard
from ns_common.procedural.tracer import trace
from quark_cli import commands
from tests.support.commands import read_split
from tests.support.full_disk import full_disk
from tests.support.raw_inputs import ffmpeg, walk, write_video
from tests.support.signals import ctrl_c_not_ignored


def frames_of(folder):
    return json.loads((folder / "transforms.json").read_text())["frames"]


def assert_true_poses(frames, cameras):
    assert procrustes(np.array([frame["transform_matrix"] for frame in frames])[:, :3, 3], centres(cameras))[2] < 2e-3


def save_photos(folder, images):
    folder.mkdir()
    for index, image in enumerate(images):
        image.save(folder / f"{index}.jpg", quality=95)
    return folder


def test_photos_as_phones_save_them_become_a_capture_with_no_tags(in_process, tmp_path, capsys):
    register_heif_opener()
    cameras, photos = walk()
    (source := tmp_path / "Mes phōtos").mkdir()
    for index, image in enumerate(photos):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (48.0, 51.0, 30.0)})
        exif[ExifTags.Base.Model] = "Secret Phone" if index < 7 else "Other"
        if index == 3:
            image, exif[ExifTags.Base.Orientation] = image.rotate(90, expand=True), 6
        image = image.resize((480, 360)) if index >= 7 else image
        image.save(source / f"IMG {index + 5}.{'HEIC' if index == 1 else 'JPG'}", exif=exif, quality=95)
    noise = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)
    Image.fromarray(noise).save(source / "lens cap.png")
    (source / "cut.jpg").write_bytes((source / "IMG 5.JPG").read_bytes()[:2000])
    (source / "._IMG 5.JPG").write_text("a resource fork")
    before = sorted(source.iterdir())

    in_process("quark", "prepare", source, out := tmp_path / "new/capture")
    said, frames = capsys.readouterr().out, frames_of(out)
    assert "Placed 10 of 11" in said and "left out: lens cap.png" in said and "cut.jpg" in said and "._IMG" not in said
    assert [(frame["w"], frame["h"]) for frame in frames] == [(400, 300)] * 7 + [(480, 360)] * 3
    assert_true_poses(frames, cameras)
    assert sorted(path.name for path in out.iterdir()) == ["images", "sparse_pc.ply", "transforms.json"]
    assert sorted((out / "images").iterdir()) == [out / frame["file_path"] for frame in frames]
    for path in (out / "images").iterdir():
        assert not Image.open(path).getexif() and b"Secret" not in path.read_bytes()
    assert sorted(source.iterdir()) == before and len(read_split(out)[0].points) > 300
    with pytest.raises(SystemExit, match="nothing is overwritten"):
        in_process("quark", "prepare", source, out)


def test_a_turned_video_and_untagged_sideways_photos_give_one_level_capture(in_process, tmp_path):
    """The video shows each of six views three times, of which one is sharp. The photos show the other four."""
    cameras, photos = walk()
    turned = [photo.rotate(degrees, expand=True) for photo, degrees in zip(photos, (90, 180, 270, 90), strict=False)]
    source = save_photos(tmp_path / "input", turned)
    stored = [
        photo.filter(ImageFilter.GaussianBlur(2 * (repeat != index % 3))).rotate(-90, expand=True)
        for index, photo in enumerate(photos[4:])
        for repeat in range(3)
    ]
    video = write_video(tmp_path / "stored.mp4", stored)
    ffmpeg("-display_rotation", 90, "-i", video, "-c", "copy", source / "-my walk.MOV")

    in_process("quark", "prepare", source, out := tmp_path / "out", "--frames", 6)
    frames = frames_of(out)
    assert [frame["file_path"] for frame in frames[4:]] == [f"images/frame_{3 * i + i % 3:06d}.jpg" for i in range(6)]
    assert_true_poses(frames, cameras)
    for frame, photo in zip(frames, photos, strict=True):
        assert np.abs(np.asarray(Image.open(out / frame["file_path"]), float) - photo).mean() < 6
    loaded = load_capture(out).split("test")
    for camera, true in zip(loaded.cameras, cameras[::8], strict=True):
        assert np.degrees(np.arccos(camera.pose[2, :3] @ true.pose[2, :3])) < 3
        assert (camera.cx, camera.cy) == pytest.approx((200, 150), abs=1)


def test_a_panorama_is_refused_with_its_cause(in_process, tmp_path):
    solids, photos = courtyard(np.random.default_rng(0)), []
    for degrees in range(-15, 20, 10):
        pose = look_at(np.array([2.7, 0, 1.8]), np.array([0, 0, 0.8]))
        pose[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix() @ pose[:3, :3]
        photos.append(Image.fromarray(trace(solids, Camera(pose, 300, 300, 160, 120, 320, 240))[0]))
    source = save_photos(tmp_path / "panorama", photos)
    with pytest.raises(SystemExit, match=r"^Error: The photos were all taken from one spot.*no parallax"):
        in_process("quark", "prepare", source, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]


def test_a_failure_says_what_to_shoot_differently_and_leaves_nothing(in_process, tmp_path):
    (source := tmp_path / "wall").mkdir()
    with pytest.raises(SystemExit, match="no photos and no videos"):
        in_process("quark", "prepare", source, tmp_path / "out")
    for index in range(4):
        Image.new("RGB", (200, 150), (200, 200, 190 + index)).save(source / f"{index}.jpg")
    with pytest.raises(SystemExit, match=r"Only 0 of 4 photos.*something with texture"):
        in_process("quark", "prepare", source, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("room", [20_000, 90_000, 300_000], ids=["copying", "creating the database", "filling it"])
def test_a_full_disk_is_reported_in_one_line_and_leaves_nothing(in_process, tmp_path, capfd, room):
    source = save_photos(tmp_path / "photos", walk()[1])
    with full_disk(room), pytest.raises(SystemExit, match=r"^Error: Cannot write .*out: .*(too large|disk).*\.$"):
        in_process("quark", "prepare", source, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source] and not capfd.readouterr().err


def test_ctrl_c_while_colmap_runs_ends_it_in_one_line_and_leaves_nothing(tmp_path):
    source = save_photos(tmp_path / "photos", walk()[1])
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with ctrl_c_not_ignored():
        process = commands.start("quark", "prepare", source, tmp_path / "out", start_new_session=True, **pipes)
    with process:
        while process.poll() is None and not any(tmp_path.rglob("features.db")):
            time.sleep(0.02)
        [child] = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode and len(said.strip().splitlines()) == 1, said
    assert list(tmp_path.iterdir()) == [source] and not child.is_running()
