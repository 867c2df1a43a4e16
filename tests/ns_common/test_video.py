"""Writing videos. PyAV decodes them, and the test converts their colours by the standard's own numbers."""

import av
import numpy as np
import psutil
import pytest

from ns_common.errors import UserError
from ns_common.image.video import write_video
from tests.support.full_disk import full_disk

SUFFIXES = ".mp4", ".mov", ".mkv", ".webm"
COLOURS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255), (0, 0, 0), (200, 140, 60)], np.uint8)
BAR = 32
"""The width of each colour's bar, in pixels."""


def noise(frames):
    return np.random.default_rng(0).integers(0, 256, (frames, 64, 64, 3), np.uint8)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_video_is_bt709_and_says_so(tmp_path, suffix):
    bars = np.broadcast_to(COLOURS.repeat(BAR, 0), (BAR, BAR * len(COLOURS), 3))
    write_video([bars] * 3, tmp_path / f"bars{suffix}", 30)
    with av.open(tmp_path / f"bars{suffix}") as video:
        frames, stream = list(video.decode(video=0)), video.streams.video[0]
        tags = stream.codec_context
        # In ffmpeg's numbering, 1 is BT.709 in the first three tags, and limited range in the last.
        assert (tags.colorspace, tags.color_primaries, tags.color_trc, tags.color_range) == (1, 1, 1, 1)
        assert len(frames) == 3 and stream.guessed_rate == 30 and frames[0].format.name == "yuv420p"

    rgb = COLOURS / 255
    luma = rgb @ (0.2126, 0.7152, 0.0722)
    expected = 16 + 219 * luma, 128 + 224 * (rgb[:, 2] - luma) / 1.8556, 128 + 224 * (rgb[:, 0] - luma) / 1.5748
    for plane, values in zip(frames[0].planes, expected, strict=True):
        row = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[plane.height // 2, : plane.width]
        assert np.median(row.reshape(len(COLOURS), -1), 1) == pytest.approx(values, abs=1.5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_leaves_the_earlier_video(tmp_path, suffix):
    path = tmp_path / f"tour{suffix}"
    write_video(noise(8), path, 24)
    good = path.read_bytes()
    for room in 100, len(good) // 2, len(good) - 1:  # The disk fills in the header, the frames and the trailer.
        with full_disk(room), pytest.raises(UserError, match=rf"^Cannot write \S+tour{suffix}: File too large\.$"):
            write_video(noise(8), path, 24)
        assert path.read_bytes() == good and list(tmp_path.iterdir()) == [path]


def test_a_failure_to_draw_leaves_no_video_and_no_ffmpeg(tmp_path):
    def frames():
        yield from noise(3)
        raise UserError("A photo is damaged.")

    before = psutil.Process().children()
    with pytest.raises(UserError, match="damaged"):
        write_video(frames(), tmp_path / "tour.mp4", 24)
    assert not any(tmp_path.iterdir()) and psutil.Process().children() == before
