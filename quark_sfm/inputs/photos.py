"""Copying a photo into a capture."""

import math
import re
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from ns_common.capture.photo_files import as_rgb, opened
from quark_sfm.inputs import equirectangular, exif
from quark_sfm.inputs.colour import needs_colour_mapping, to_srgb
from quark_sfm.inputs.images import InputImage, save_image

_MAX_STEM_LENGTH = 100
"""In characters. With its number and its mask's suffix, a name stays within every file system's limit."""


def copy_photo(path: Path, source: str, folder: Path, number: int, max_side: int) -> InputImage:
    """Saves the photo in `folder`, turned upright by its tag, in sRGB, and shrunk to `max_side`."""
    register_heif_opener()
    with opened(path) as stored:
        if equirectangular.photo_is_tagged(stored):
            raise equirectangular.EquirectangularError(source)
        tags, stored_size, scale = exif.read_tags(stored), stored.size, max_side / max(stored.size)
        nclx = None if stored.info.get("icc_profile") else stored.info.get("nclx_profile")
        stored.draft(None, (math.ceil(stored.width * scale), math.ceil(stored.height * scale)))
        image = as_rgb(ImageOps.exif_transpose(stored))
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    if nclx:
        image = _from_nclx(image, nclx["color_primaries"], nclx["transfer_characteristics"])
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", path.stem)[:_MAX_STEM_LENGTH]
    return InputImage(
        name=save_image(image, folder / f"{number:05d}_{stem}"),
        source=source,
        camera=exif.camera_prior(tags, stored_size, image.size),
        equirectangular=equirectangular.looks_equirectangular(image),
    )


def _from_nclx(image: Image.Image, primaries: int, transfer: int) -> Image.Image:
    """Converts a HEIC that names its colour space as a video does, by code points and not by an ICC profile."""
    if not needs_colour_mapping(primaries, transfer):
        return image
    frame = av.VideoFrame.from_ndarray(np.asarray(image.convert("RGB")))
    frame.color_primaries, frame.color_trc = primaries, transfer
    converted = to_srgb(frame, image.size)
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    return converted
