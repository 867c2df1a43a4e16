"""A source photo in the forms that the kernels and the encoder read."""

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

Texture = UInt8[Tensor, "height width 4"]
"""Red, green, blue and a fourth byte, which is 0 where the photo is masked. Contiguous, and at least 2×2."""

_DETAIL_RADIUS = 2.0
_CONTRAST_FLOOR = 4.0
_DETAIL_SCALE = 28.0


class Textures:
    """Each form is made when first asked for."""

    def __init__(self, photo: Photo, reduced_size: tuple[int, int], device: torch.device) -> None:
        self._given = photo
        if photo.has_alpha:
            photo = Photo(as_pixels(photo.over(BLACK)), photo.mask)
        self.photo, self._reduced_size, self._device = photo, reduced_size, device
        self._levels: dict[int | None, Texture] = {}

    @property
    def has_alpha(self) -> bool:
        return self._given.has_alpha

    @cached_property
    def matte(self) -> "Textures":
        """The photo's alpha as a grey photo. Its colours are on black, so the two blend alike."""
        pixels = self._given.pixels
        grey = pixels[..., [3, 3, 3]] if self.has_alpha else torch.full_like(pixels, 255)
        return Textures(Photo(grey, self._given.mask), self._reduced_size, self._device)

    @property
    def full(self) -> Texture:
        """For the compositor. The fourth byte is 255, and masked pixels are all 0."""
        return self._kept(None, lambda: self._packed(self.photo))

    @cached_property
    def reduced(self) -> Texture:
        """The same at the encoder's size."""
        return self._packed(self.photo.resized(*self._reduced_size))

    def for_matching(self, shrink: float) -> Texture:
        """Halved until nearest to 1 / `shrink` of its size. The fourth byte is its detail, about 128."""
        level = max(0, round(math.log2(shrink)))

        def make() -> Texture:
            height, width, _ = self.photo.pixels.shape
            photo = self.photo.resized(max(2, width >> level), max(2, height >> level))
            return self._packed(photo, _detail(photo.pixels.numpy(force=True)))

        return self._kept(level, make)

    def _kept(self, level: int | None, make: Callable[[], Texture]) -> Texture:
        """If two threads make one, the first stays, since a kernel may already have its address."""
        return self._levels[level] if level in self._levels else self._levels.setdefault(level, make())

    def _packed(self, photo: Photo, fourth: np.ndarray | None = None) -> Texture:
        texture = torch.from_numpy(cv2.cvtColor(photo.pixels.numpy(force=True), cv2.COLOR_RGB2RGBA))
        if fourth is not None:
            texture[..., 3] = torch.from_numpy(fourth)
        if photo.mask is not None:
            texture *= photo.mask[..., None].cpu()
        if min(texture.shape[:2]) < 2:
            texture = texture.repeat_interleave(2, 0).repeat_interleave(2, 1)
        return texture.to(self._device, non_blocking=True)


def _detail(pixels: UInt8[np.ndarray, "height width 3"]) -> UInt8[np.ndarray, "height width"]:
    """Brightness less its local mean, over the local contrast: the same under any exposure."""
    grey = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2GRAY)
    detail = grey - cv2.GaussianBlur(grey, (9, 9), _DETAIL_RADIUS)
    contrast = cv2.GaussianBlur(np.abs(detail), (9, 9), _DETAIL_RADIUS) + _CONTRAST_FLOOR
    return (128.5 + _DETAIL_SCALE * detail / contrast).clip(1, 255).astype(np.uint8)
