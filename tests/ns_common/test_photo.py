import numpy as np
import pytest
from PIL import ExifTags, Image

from ns_common.capture.photo import read_photo
from ns_common.errors import UserError

GREY = (np.arange(24 * 32).reshape(24, 32) % 251).astype(np.uint8)
RGB = np.stack([GREY] * 3, -1)
SIZE = 32, 24


@pytest.mark.parametrize(
    ("image", "suffix"),
    [(Image.fromarray(GREY).convert(mode), ".png") for mode in ("L", "LA", "P", "RGB", "RGBA")]
    + [(Image.fromarray(GREY.astype(np.uint16) * 257), ".png"), (Image.fromarray(GREY).convert("CMYK"), ".tif")]
    + [(Image.fromarray(GREY.astype(">u2") * 257), ".tif"), (Image.fromarray(GREY / np.float32(255)), ".tif")],
)
def test_every_kind_of_pixel_reads_the_same(tmp_path, image, suffix):
    image.save(tmp_path / f"a{suffix}")
    assert np.array_equal(read_photo(tmp_path / f"a{suffix}", SIZE).pixels, RGB)


@pytest.mark.parametrize("poses_saw_it_turned", [False, True])
def test_exif_orientation_follows_the_camera(tmp_path, poses_saw_it_turned):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=exif)
    expected = np.rot90(RGB, -1) if poses_saw_it_turned else RGB
    assert np.array_equal(read_photo(tmp_path / "a.png", expected.shape[1::-1]).pixels, expected)


def test_alpha_and_an_rgb_mask_are_kept(tmp_path):
    Image.fromarray(np.dstack([RGB, GREY])).save(tmp_path / "a.png")
    Image.fromarray((RGB > 100) * np.uint8(255)).save(tmp_path / "mask.png")
    photo = read_photo(tmp_path / "a.png", SIZE, tmp_path / "mask.png")
    assert np.array_equal(photo.pixels[..., 3], GREY) and np.array_equal(photo.mask, GREY > 100)


@pytest.mark.parametrize("kind", [bool, np.uint8, np.uint16, np.float32])
def test_a_mask_of_zeros_and_ones_reads_the_same_at_any_depth(tmp_path, kind):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    Image.fromarray((GREY > 100).astype(kind)).save(tmp_path / "mask.tif")
    assert np.array_equal(read_photo(tmp_path / "a.png", SIZE, tmp_path / "mask.tif").mask, GREY > 100)


def test_a_mask_that_is_only_black_and_clear_is_refused(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    Image.fromarray(np.dstack([0 * RGB, GREY])).save(tmp_path / "mask.png")
    with pytest.raises(UserError, match=r"mask\.png is black and clear"):
        read_photo(tmp_path / "a.png", SIZE, tmp_path / "mask.png")


def test_the_colours_under_clear_pixels_do_not_bleed_as_a_photo_shrinks(tmp_path):
    pixels = np.full((24, 32, 4), (200, 100, 50, 255), np.uint8)
    pixels[:, ::2] = 0, 255, 255, 0
    Image.fromarray(pixels).save(tmp_path / "a.png")
    shrunk = read_photo(tmp_path / "a.png", SIZE, wanted=(16, 12)).pixels
    np.testing.assert_allclose(shrunk, np.full((12, 16, 4), (200, 100, 50, 128)), atol=1)


def test_faults_name_the_file(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(RGB).save(path)
    with pytest.raises(UserError, match=r"a\.jpg is 32×24, but its camera is 64×48"):
        read_photo(path, (64, 48))
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(UserError, match=r"Cannot read .*a\.jpg"):
        read_photo(path, SIZE)
