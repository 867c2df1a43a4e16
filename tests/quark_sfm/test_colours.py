"""Every photo and frame ends up in sRGB. The inputs' code values are worked out here from the standards."""

import numpy as np
import pytest
from PIL import Image
from pillow_heif import register_heif_opener

from tests.support.colour_profiles import P3_PRIMARIES, SRGB_PRIMARIES, decode_srgb, encode_srgb, rgb_profile
from tests.support.raw_inputs import PATCHES, chart, chart_colours, ffmpeg, read_images

LIGHT = decode_srgb(PATCHES / 255)
IN_P3 = encode_srgb(LIGHT @ np.linalg.solve(P3_PRIMARIES, SRGB_PRIMARIES).T)
BT2020_FROM_BT709 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
NITS = 203 * LIGHT @ BT2020_FROM_BT709.T
"""The chart on an HDR display, with its white at BT.2408's reference level."""
LUMA = {"smpte170m": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722), "bt2020nc": (0.2627, 0.678, 0.0593)}


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    scene = nits / 1000 * (nits / 1000 @ LUMA["bt2020nc"])[:, None] ** (1 / 1.2 - 1)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


def decoded_chart(folder, signal, matrix, tags, full_range=False, size=(224, 32)):
    """Stores the non-linear RGB `signal` as 10-bit YCbCr with these tags, and returns the colours that are read."""
    weights = LUMA[matrix]
    luma = signal @ weights
    chroma = [(signal[:, channel] - luma) / (2 - 2 * weights[channel]) for channel in (2, 0)]
    scale, offset = (1023, (0, 512, 512)) if full_range else ((876, 896, 896), (64, 512, 512))
    planes = chart(np.stack([luma, *chroma], 1) * scale + offset, *size).transpose(2, 0, 1).round().astype("<u2")
    source = "-f", "rawvideo", "-pix_fmt", "yuv444p10le", "-s", f"{size[0]}x{size[1]}", "-i", "-"
    encoding = "-vf", f"setparams={tags}" if tags else "null", "-pix_fmt", "yuv420p10le", "-preset", "ultrafast"
    ffmpeg(*source, *encoding, "-crf", 1, folder / "chart.mov", data=2 * planes.tobytes())
    return chart_colours(read_images(folder / "chart.mov", folder / "images")[1][-1])


@pytest.mark.parametrize(("transfer", "encode"), [("arib-std-b67", hlg), ("smpte2084", pq)])
def test_hdr_video_is_tone_mapped(tmp_path, transfer, encode):
    tags = f"colorspace=bt2020nc:color_primaries=bt2020:color_trc={transfer}:range=tv"
    assert np.abs(decoded_chart(tmp_path, encode(NITS), "bt2020nc", tags) - PATCHES).max() <= 4


@pytest.mark.parametrize(
    ("matrix", "tags", "size"),
    [
        ("bt709", "colorspace=bt709:color_primaries=bt709:color_trc=bt709:range=tv", (224, 32)),
        ("bt709", "colorspace=bt709:range=pc", (224, 32)),
        ("smpte170m", "colorspace=smpte170m", (1280, 720)),
        ("smpte170m", "", (224, 32)),
        ("bt709", "", (720, 1280)),
    ],
)
def test_sdr_video_is_decoded_by_its_matrix_and_range_or_else_as_players_do(tmp_path, matrix, tags, size):
    assert np.abs(decoded_chart(tmp_path, PATCHES / 255, matrix, tags, "pc" in tags, size) - PATCHES).max() <= 2


def test_sdr_video_in_display_p3_is_converted(tmp_path):
    tags = "colorspace=bt709:color_primaries=smpte432:color_trc=bt709"
    assert np.abs(decoded_chart(tmp_path, IN_P3, "bt709", tags) - PATCHES).max() <= 4


def test_photos_in_display_p3_are_converted(tmp_path):
    register_heif_opener()
    (source := tmp_path / "photos").mkdir()
    photo, profile = Image.fromarray(chart(255 * IN_P3).round().astype(np.uint8)), rgb_profile(P3_PRIMARIES)
    photo.save(source / "android.jpg", icc_profile=profile, quality=98)
    photo.save(source / "iphone.heic", icc_profile=profile, quality=98)
    photo.save(source / "nclx.heic", color_primaries=12, transfer_characteristics=13, quality=98)
    images = read_images(source, tmp_path / "images")[1]
    assert len(images) == 3
    for image in images:
        assert np.abs(chart_colours(image) - PATCHES).max() <= 4 and "icc_profile" not in image.info
