"""A source photo's image pyramid, in the forms that the kernels and the encoder read."""

import math
from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor

from ns_common.capture.photo import Photo, as_pixels
from ns_common.rendering import BLACK

PackedImage = UInt8[Tensor, "height width 4"]
"""Red, green, blue and a fourth byte, which is 0 where the photo is masked. It is contiguous, and at least 2×2."""

_DETAIL_SIGMA = 2.0
"""In pixels: the Gaussian window over which the local mean and contrast are taken."""
_CONTRAST_FLOOR = 4.0
"""In levels of 255. It is added to the local contrast, so that noise on a plain surface is not amplified."""
_DETAIL_SCALE = 28.0
"""The levels that stand for one unit of normalised detail, so that about ±4.5 units fit in a byte."""


class SourcePyramid:
    """One photo at full size, at the encoder's size, and at halved sizes for matching. Each is made on first use."""

    def __init__(self, photo: Photo, encoder_size: tuple[int, int], device: torch.device) -> None:
        self._original = photo
        if photo.has_alpha:
            photo = Photo(as_pixels(photo.over(BLACK)), photo.mask)
        self.photo, self._encoder_size, self.device = photo, encoder_size, device
        self._levels: dict[int | None, PackedImage] = {}

    @property
    def has_alpha(self) -> bool:
        return self._original.has_alpha

    @cached_property
    def matte(self) -> "SourcePyramid":
        """The photo's alpha as a grey photo. Its colours are on black, so the two blend alike."""
        pixels = self._original.pixels
        grey = pixels[..., [3, 3, 3]] if self.has_alpha else torch.full_like(pixels, 255)
        return SourcePyramid(Photo(grey, self._original.mask), self._encoder_size, self.device)

    @property
    def full(self) -> PackedImage:
        """The photo that the compositor blends. The fourth byte is 255, and masked pixels are all 0."""
        return self._cached(None, lambda: self._packed(self.photo))

    @cached_property
    def encoder_input(self) -> PackedImage:
        """The same, resized for the encoder."""
        return self._packed(self.photo.resized(*self._encoder_size))

    def for_matching(self, shrink: float) -> PackedImage:
        """The level nearest to 1 / `shrink` of full size. Its fourth byte is normalised detail, centred on 128."""
        level = max(0, round(math.log2(shrink)))

        def make() -> PackedImage:
            height, width, _ = self.photo.pixels.shape
            photo = self.photo.resized(max(2, width >> level), max(2, height >> level))
            return self._packed(photo, _detail(photo.pixels.numpy(force=True)))

        return self._cached(level, make)

    def _cached(self, level: int | None, make: Callable[[], PackedImage]) -> PackedImage:
        """If two threads make one, the first stays, since a kernel may already have its address."""
        return self._levels[level] if level in self._levels else self._levels.setdefault(level, make())

    def _packed(self, photo: Photo, fourth: np.ndarray | None = None) -> PackedImage:
        image = torch.from_numpy(cv2.cvtColor(photo.pixels.numpy(force=True), cv2.COLOR_RGB2RGBA))
        if fourth is not None:
            image[..., 3] = torch.from_numpy(fourth)
        if photo.mask is not None:
            image *= photo.mask[..., None].cpu()
        if min(image.shape[:2]) < 2:
            image = image.repeat_interleave(2, 0).repeat_interleave(2, 1)
        return image.to(self.device, non_blocking=True)


def _detail(pixels: UInt8[np.ndarray, "height width 3"]) -> UInt8[np.ndarray, "height width"]:
    """Local contrast normalisation: brightness less its local mean, over the local contrast. Exposure cancels in it."""
    grey = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2GRAY)
    detail = grey - cv2.GaussianBlur(grey, (9, 9), _DETAIL_SIGMA)
    contrast = cv2.GaussianBlur(np.abs(detail), (9, 9), _DETAIL_SIGMA) + _CONTRAST_FLOOR
    return (128.5 + _DETAIL_SCALE * detail / contrast).clip(1, 255).astype(np.uint8)
