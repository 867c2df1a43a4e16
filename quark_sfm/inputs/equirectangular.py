"""Recognising 360° images, which no pinhole camera describes, by their metadata or by their pixels."""

import re
import struct
from collections import defaultdict

import av
import numpy as np
from PIL import Image

from ns_common.capture.lens import NO_360
from ns_common.errors import UserError
from quark_sfm.inputs.images import CameraPrior, InputImage

_GPANO = re.compile(rb"""ProjectionType\s*(=\s*["']|>)\s*equirectangular""", re.IGNORECASE)
"""Google's photo sphere tag in XMP, as an attribute or as an element."""
_EQUIRECTANGULAR_PROJECTIONS = 0, 2, 3
"""FFmpeg's AVSphericalProjection values for a whole, a cropped and a half equirectangular image."""
_ASPECT_TOLERANCE = 0.02
"""How far width over height may be from 2, which allows for sizes rounded to whole blocks."""
_ANALYSED_SIZE = 512, 256
"""The width and height, in pixels, at which an image is examined. Shrinking averages its noise away."""
_INSET = 16
"""In pixels of that size. Columns this far inside each edge are 22° apart, and so show different things."""
_MIN_CONTRAST = 2.0
"""In 8-bit levels. Columns that vary or differ by less than this are no evidence of anything."""
_MAX_RATIO = 0.3
"""The largest step across the seam, or along a pole's row, as a share of the steps elsewhere in the image."""


class EquirectangularError(UserError):
    """An input is a 360° image. Unlike an unreadable file, it is refused and not merely left out."""

    def __init__(self, source: str) -> None:
        super().__init__(f"{source} is a 360° panorama. {NO_360}")


def photo_is_tagged(photo: Image.Image) -> bool:
    xmp = photo.info.get("xmp") or b""
    return bool(_GPANO.search(xmp.encode() if isinstance(xmp, str) else xmp))


def frame_is_tagged(frame: av.VideoFrame) -> bool:
    spherical = frame.side_data.get("SPHERICAL")
    return spherical is not None and struct.unpack_from("i", bytes(spherical))[0] in _EQUIRECTANGULAR_PROJECTIONS


def looks_equirectangular(image: Image.Image) -> bool:
    """Whether the image is 2:1, its right edge runs on into its left one, and its top and bottom rows are poles.

    A plain or symmetrical backdrop has matching edges too, but then so are the columns further in.
    """
    if abs(image.width / image.height - 2) > _ASPECT_TOLERANCE:
        return False
    grey = np.asarray(image.convert("L").resize(_ANALYSED_SIZE, Image.Resampling.BOX), np.float32)
    seam, apart = (np.abs(grey[:, inset] - grey[:, -1 - inset]).mean() for inset in (0, _INSET))
    wraps = min(apart, grey[:, 0].std()) > _MIN_CONTRAST and seam < _MAX_RATIO * apart
    row_steps = np.abs(grey - np.roll(grey, _INSET, axis=1)).mean(1)
    return bool(wraps and row_steps[[0, -1]].mean() < _MAX_RATIO * row_steps.mean())


def refuse_untagged(images: list[InputImage]) -> None:
    """Refuses a camera if at least half of its images look equirectangular, since one image alone can mislead."""
    by_camera = defaultdict[CameraPrior, list[InputImage]](list)
    for image in images:
        by_camera[image.camera].append(image)
    for group in by_camera.values():
        suspects = [image for image in group if image.equirectangular]
        if 2 * len(suspects) >= len(group):
            raise EquirectangularError(suspects[0].source)
