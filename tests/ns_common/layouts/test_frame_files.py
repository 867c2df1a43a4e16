"""Reading a capture's photos within a budget of memory, and the captures that are refused."""

import json
import shutil
import weakref
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from ns_common.capture.photo_cache import PhotoCache
from ns_common.errors import UserError
from ns_common.layouts import load_capture
from ns_common.procedural.courtyard import photograph
from ns_common.procedural.folder import write_folder
from tests.support.captures import AS_FORMAT_1, assert_same, edit, load
from tests.support.colour_profiles import P3_PRIMARIES, rgb_profile


def test_missing_files_are_named_and_the_rest_are_used(capture_folder, tmp_path, capsys):
    folder = shutil.copytree(capture_folder, tmp_path / "gaps")
    for name in "0000.png", "0003.png":
        (folder / "images" / name).unlink()
    loaded = load_capture(folder)
    assert len(loaded.split("train").cameras) == 13 and loaded.split("test").names == ["0008.png", "0016.png"]
    assert "0003.png" in capsys.readouterr().out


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
        load_capture(folder)


def test_photos_past_the_memory_budget_are_read_again(capture_folder, tmp_path):
    folder = shutil.copytree(capture_folder, tmp_path / "copy")
    loaded = load(folder, cache=PhotoCache(3.5 * 112 * 80 * 3))
    assert_same(loaded, load(capture_folder))
    held = [weakref.ref(photo) for photo in loaded.photos]
    assert [photo() is not None for photo in held] == [False] * 11 + [True] * 3
    (folder / "images/0005.png").write_bytes((folder / "images/0005.png").read_bytes()[:-900])
    with pytest.raises(UserError, match=r"0005\.png"):
        load(folder, cache=PhotoCache(0))


def test_memory_is_set_aside_for_the_photos_that_are_yet_to_be_read(capture_folder, monkeypatch):
    monkeypatch.setattr(PhotoCache, "_filling", weakref.WeakSet())
    loaded = load(capture_folder, cache=PhotoCache(13 * 112 * 80 * 3))
    assert 0 < PhotoCache.bytes_to_come() < 13 * 112 * 80 * 3
    assert len(list(loaded.photos)) == 14 and PhotoCache.bytes_to_come() == 0


def test_a_colour_profile_is_converted_except_for_format_1(capture, capture_folder, tmp_path):
    folder, cache = shutil.copytree(capture_folder, tmp_path / "tagged"), PhotoCache(1e9)
    stored = capture.photos[0].pixels.clone()
    stored[:] = torch.tensor([184, 55, 49])
    Image.fromarray(stored.numpy()).save(folder / "images/0000.png", icc_profile=rgb_profile(P3_PRIMARIES))
    np.testing.assert_allclose(load_capture(folder, cache=cache).photos[0].pixels[0, 0], (200, 40, 40), atol=2)
    assert torch.equal(load_capture(folder, AS_FORMAT_1, cache=cache).photos[0].pixels, stored)


def test_one_photo_of_another_size_is_refused_but_all_alike_are_followed(capture, capture_folder, tmp_path, capsys):
    folder = shutil.copytree(capture_folder, tmp_path / "resized")
    for index, (name, photo) in enumerate(zip(capture.names, capture.photos, strict=True)):
        Image.fromarray(photo.resized(56, 40).pixels.numpy()).save(folder / "images" / name)
        if index == 0:
            with pytest.raises(UserError, match=r"0000\.png is 56×40, but its camera is 112×80"):
                load(folder)
    assert load(folder).cameras[0].fx == pytest.approx(0.9 * 56) and "is 56×40, but" in capsys.readouterr().out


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
