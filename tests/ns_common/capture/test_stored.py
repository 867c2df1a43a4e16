"""Saved captures come back whole, whichever release saved them."""

from pathlib import Path

import numpy as np
import pytest
import torch

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.errors import UserError


def with_every_field():
    """The files beside this module hold this capture, as each version saved it. They are never made again."""
    poses = [np.eye(4) + np.eye(4, k=3) * shift for shift in (1.5, -2.0)]
    cameras = [Camera(poses[0], 5.0, 6.0, 2.5, 1.0, 4, 3, 0.25), Camera(poses[1], 7.0, 8.0, 1.0, 2.0, 2, 5, 0.75)]
    photos = [
        Photo(torch.arange(36).byte().reshape(3, 4, 3), torch.arange(12).reshape(3, 4) > 4),
        Photo(torch.arange(40).byte().reshape(5, 2, 4)),
    ]
    points, colours = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(6, 12, dtype=np.uint8).reshape(2, 3)
    depths = [None, torch.tensor([[1.0], [2.5]])]
    return Capture(cameras, photos, points, colours, ["a.png", "café.jpg"], depths, np.diag([2.0, -2, -2, 1]))


def described(capture):
    def values(array):
        return None if array is None else (str(array.dtype), array.tolist())

    return (
        [vars(camera) | {"pose": values(camera.pose)} for camera in capture.cameras],
        [(values(photo.pixels), values(photo.mask)) for photo in capture.photos],
        [values(array) for array in (capture.points, capture.point_colours, capture.world_transform, *capture.depths)],
        capture.names,
    )


def test_a_saved_capture_comes_back_whole(tmp_path):
    with_every_field().save(tmp_path / "capture")
    assert described(Capture.load(tmp_path / "capture")) == described(with_every_field())


@pytest.mark.parametrize("version", [1, 2])
def test_every_version_still_loads_whole(version):
    loaded = Capture.load(Path(__file__).with_name(f"version-{version}.capture"))
    assert described(loaded) == described(with_every_field())


def test_a_truncated_file_or_a_later_version_is_refused(tmp_path):
    whole = Path(__file__).with_name("version-2.capture").read_bytes()
    for damaged, message in (whole[:-9], "Cannot read"), (whole.replace(b'"2"', b'"9"'), "not a capture that this"):
        (tmp_path / "capture").write_bytes(damaged)
        with pytest.raises(UserError, match=message):
            Capture.load(tmp_path / "capture")
