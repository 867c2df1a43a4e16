"""Which frames are taken from videos, and what shape they have."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from ns_common.errors import UserError
from quark_sfm.inputs.video import span_starts
from tests.support.raw_inputs import ffmpeg, read_images, write_video


def numbered(count, first=0):
    """Returns frames that each show their number in binary, as eight stripes."""
    bits = np.unpackbits(np.arange(first, first + count, dtype=np.uint8)[:, None], axis=1)
    return list(np.broadcast_to(255 * bits.repeat(8, 1)[:, None, :, None], (count, 48, 64, 3)))


def number_of(image):
    return int(np.packbits(np.asarray(image)[24, 4::8, 1] > 127)[0])


def seconds_of(record):
    return float(record.source.split()[-2])


def test_a_variable_frame_rate_gives_the_frames_asked_for_at_their_true_times(tmp_path):
    """The video has 2 seconds at 50 frames a second, and then 8 at 10."""
    timing = "-vf", r"setpts=if(lt(N\,100)\,N/50\,2+(N-100)/10)/TB", "-fps_mode", "passthrough"
    video = write_video(tmp_path / "vfr.mp4", numbered(180), *timing, rate=50)
    records, images, _ = read_images(video, tmp_path / "images", frames=20)
    true_times = [number / 50 if number < 100 else 2 + (number - 100) / 10 for number in map(number_of, images)]
    assert list(map(seconds_of, records)) == pytest.approx(true_times, abs=0.021)
    assert [int(2 * time + 1e-6) for time in true_times] == list(range(20))


def test_a_pause_in_the_recording_costs_no_frames():
    times = [*np.arange(30) / 30, *(100 + np.arange(30) / 30)]
    starts = span_starts(times, 12)
    assert len(set(starts)) == 12 and set(starts) <= set(times)
    assert span_starts(times, 500) == times


@pytest.mark.parametrize("name", ["no timestamps.avi", "late start.mts", "live.mkv"])
def test_each_container_gives_the_frames_asked_for(tmp_path, name):
    options = ("-c:v", "libx264", "-metadata", "title=caf\udce9") + (("-live", 1) if "live" in name else ())
    records, images, _ = read_images(write_video(tmp_path / name, numbered(40), *options), tmp_path / "images", 8)
    assert [number_of(image) // 5 for image in images] == list(range(8))
    assert list(map(seconds_of, records)) == pytest.approx([number_of(image) / 10 for image in images])


def test_a_trimmed_video_gives_only_the_frames_that_it_shows(tmp_path):
    ffmpeg("-ss", 2, "-i", write_video(tmp_path / "all.mp4", numbered(40)), "-c", "copy", tmp_path / "trimmed.mp4")
    images = read_images(tmp_path / "trimmed.mp4", tmp_path / "images", 10)[1]
    assert [number_of(image) // 2 for image in images] == list(range(10, 20))


@pytest.mark.parametrize(
    ("stored_size", "degrees", "mirrored"),
    [((144, 108), 0, False), ((144, 108), 90, False), ((192, 72), 270, False), ((192, 108), 180, False)]
    + [((144, 108), degrees, True) for degrees in (0, 90)],
)
def test_frames_have_square_pixels_and_are_turned_as_a_player_shows_them(tmp_path, stored_size, degrees, mirrored):
    picture = Image.new("RGB", (192, 108))
    ImageDraw.Draw(picture).circle((50, 40), 30, "white")
    stored = write_video(tmp_path / "stored.mp4", [picture.resize(stored_size)] * 2, "-aspect", "16:9")
    display = "-display_rotation", degrees, *["-display_hflip"] * mirrored
    ffmpeg(*display, "-i", stored, "-c", "copy", tmp_path / "tagged.mp4")
    shown = picture.rotate(degrees, expand=True)
    shown = shown.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else shown
    for max_side in 192, 96:
        image = read_images(tmp_path / "tagged.mp4", tmp_path / str(max_side), max_side=max_side)[1][0]
        expected = shown.reduce(192 // max_side)
        assert image.size == expected.size and np.abs(np.asarray(image, int) - expected).mean() < 3


def test_every_stream_video_and_photo_is_used_but_no_cover_art_or_live_photo_clip(tmp_path):
    (source := tmp_path / "input/day 2").mkdir(parents=True)
    Image.fromarray(numbered(1, 255)[0]).save(cover := tmp_path / "cover.jpg")
    front, back = (write_video(tmp_path / f"{first}.mp4", numbered(3, first)) for first in (10, 20))
    streams = "-map", 0, "-map", 1, "-map", 2, "-c", "copy", "-disposition:v:2", "attached_pic"
    ffmpeg("-i", front, "-i", back, "-i", cover, *streams, source.parent / "both lenses.mp4")
    write_video(source / "walk.mov", numbered(3, 30), rate=0.25)
    Image.fromarray(numbered(1, 2)[0]).save(source / "walk.jpg")
    Image.fromarray(numbered(1, 1)[0]).save(source / "IMG_1.JPG")
    write_video(source / "IMG_1.MOV", numbered(30, 100))
    (source / "cut.mp4").write_bytes(front.read_bytes()[:200])

    records, images, notes = read_images(source.parent, tmp_path / "images")
    assert list(map(number_of, images)) == [1, 2, 10, 11, 12, 20, 21, 22, 30, 31, 32]
    assert sorted(record.name for record in records) == [record.name for record in records]
    assert len({record.camera for record in records}) == 4
    assert len(notes) == 2 and "cut.mp4" in notes[0] and "Live Photos" in notes[1] and "IMG_1.MOV" in notes[1]


def test_a_video_that_ends_early_gives_the_frames_that_it_has(tmp_path):
    video = write_video(tmp_path / "cut.mp4", numbered(200), "-movflags", "faststart")
    video.write_bytes(video.read_bytes()[:-1500])
    numbers = list(map(number_of, read_images(video, tmp_path / "images", 10)[1]))
    assert len(set(numbers)) == 10 and numbers == sorted(numbers)


def test_a_file_that_is_no_video_is_refused(tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    Image.new("RGB", (64, 48)).save(tmp_path / "photo.jpg")
    for name in "text.mp4", "photo.jpg":
        with pytest.raises(UserError, match=r"is not a video\. For photos, name their folder"):
            read_images(tmp_path / name, tmp_path / f"{name} images")
