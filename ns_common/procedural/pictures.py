"""Pictures as textures. Each is a square with its mipmaps below it, and repeats by mirroring."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import UInt8

from ns_common.native.kernel import inline

SIDE = 256
"""A texture is so many texels wide. It is a power of 2, so that each mipmap is half the last."""
_LEVELS = 7
"""A texture has so many mipmap levels, down to 4 texels wide."""

Pictures = UInt8[np.ndarray, "pictures rows side 3"]


def stack_pictures(images: Sequence[UInt8[np.ndarray, "height width 3"]]) -> Pictures:
    """Resizes images to square textures, and builds their mipmaps."""
    pictures = np.zeros((len(images), 2 * SIDE, SIDE, 3), np.uint8)
    for picture, image in zip(pictures, images, strict=True):
        for level in range(_LEVELS):
            side = SIDE >> level
            picture[-2 * side : -side, :side] = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    return pictures


@inline
def _mirrored(t: float, side: int) -> tuple[int, float]:
    """Gives the texel before a mirrored coordinate, and how far past that texel it lies."""
    place = min(max(abs(t - 2 * math.floor(t / 2 + 0.5)) * side - 0.5, 0.0), side - 1.001)
    return int(place), place - int(place)


@inline
def look_up(picture: np.ndarray, u: float, v: float, width: float) -> tuple[float, float, float]:
    """Samples the linear colour, from 0 to 1, of a spot of this width at (u, v). The picture is one unit wide."""
    side = SIDE
    while side * width > 1.5 and side > SIDE >> _LEVELS - 1:
        side >>= 1
    (x, across), (y, down) = _mirrored(u, side), _mirrored(v, side)
    y += 2 * (SIDE - side)
    red = green = blue = 0.0
    for corner in range(4):
        a, b = corner & 1, corner >> 1
        texel, share = picture[y + b, x + a], (across if a else 1 - across) * (down if b else 1 - down) / 255
        red, green, blue = red + share * texel[0], green + share * texel[1], blue + share * texel[2]
    return red * red, green * green, blue * blue
