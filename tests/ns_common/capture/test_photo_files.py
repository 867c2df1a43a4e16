"""Photos and masks read the same from any kind of file."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from ns_common.capture.photo_files import as_rgb, opened, read_photo
from ns_common.errors import UserError
from tests.support import colour_profiles as profiles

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


COLOURS = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
P3 = profiles.rgb_profile(profiles.P3_PRIMARIES)
ROUNDED_SRGB = profiles.rgb_profile(profiles.SRGB_PRIMARIES + 1e-4 * np.eye(3, k=1))
"""Vendors' sRGB profiles differ in their last digit, which would move some pixels by a level."""


def saved_and_read(folder, image, profile, suffix=".png"):
    image.save(folder / f"a{suffix}", icc_profile=profile)
    return read_photo(folder / f"a{suffix}", SIZE).pixels.numpy()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_display_p3_is_converted_to_srgb(tmp_path, mode):
    image = Image.fromarray(np.dstack([COLOURS, GREY]) if mode == "RGBA" else COLOURS).convert(mode)
    light = profiles.decode_srgb(np.asarray(image.convert("RGB")) / 255)
    expected = 255 * profiles.encode_srgb(light @ np.linalg.solve(profiles.SRGB_PRIMARIES, profiles.P3_PRIMARIES).T)
    pixels = saved_and_read(tmp_path, image, P3)
    np.testing.assert_allclose(pixels[..., :3], expected, atol=2)
    assert np.array_equal(pixels[..., 3], GREY) if mode == "RGBA" else pixels.shape[2] == 3


@pytest.mark.parametrize("kind", ["8 bits", "with alpha", "16 bits"])
def test_a_grey_profile_is_converted_before_the_shadows_are_rounded(tmp_path, kind):
    stored = {"8 bits": GREY, "with alpha": np.dstack([GREY, GREY[::-1]]), "16 bits": GREY * np.uint16(3)}[kind]
    light = np.atleast_3d(stored)[..., :1] / np.iinfo(stored.dtype).max
    pixels = saved_and_read(tmp_path, Image.fromarray(stored), profiles.linear_grey_profile())
    np.testing.assert_allclose(pixels[..., :3], 255 * profiles.encode_srgb(light).repeat(3, 2), atol=0.6)
    assert kind != "with alpha" or np.array_equal(pixels[..., 3], GREY[::-1])


def test_a_cmyk_profile_is_converted(tmp_path):
    inks = np.dstack([COLOURS // 2, 0 * GREY])
    pixels = saved_and_read(tmp_path, Image.fromarray(inks, "CMYK"), profiles.linear_inks_profile(), ".tif")
    np.testing.assert_allclose(pixels, 255 * profiles.encode_srgb(1 - inks[..., :3] / 255), atol=2)


@pytest.mark.parametrize(
    "profile",
    [ROUNDED_SRGB, P3[:200], b"no profile", profiles.linear_grey_profile()],
    ids=["sRGB", "truncated", "junk", "of another kind"],
)
def test_an_srgb_or_unusable_profile_changes_no_pixel(tmp_path, profile):
    assert np.array_equal(saved_and_read(tmp_path, Image.fromarray(COLOURS), profile), COLOURS)


@pytest.mark.parametrize("profile", [P3, ROUNDED_SRGB], ids=["P3", "sRGB"])
def test_a_converted_photo_carries_no_profile_into_the_file_that_it_is_saved_as(tmp_path, profile):
    Image.fromarray(COLOURS).save(tmp_path / "a.png", icc_profile=profile)
    with opened(tmp_path / "a.png") as image:
        assert "icc_profile" not in as_rgb(image).info


def test_a_masks_profile_is_ignored(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    Image.fromarray(GREY).save(tmp_path / "mask.png", icc_profile=profiles.linear_grey_profile())
    assert np.array_equal(read_photo(tmp_path / "a.png", SIZE, tmp_path / "mask.png").mask, GREY > 250 / 4)
