"""A photo in memory, with its mask."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from ns_common.native.device import upload
from ns_common.rendering import Colour

Resample = Callable[[np.ndarray], np.ndarray]
"""A filter that takes an image of bytes, with any number of channels, to another grid of pixels."""


@dataclass(frozen=True)
class Photo:
    """A photo's sRGB pixels, and which of them count."""

    pixels: UInt8[Tensor, "height width channels"]
    """These are RGB, or RGBA whose alpha is a target: where it is 0, the scene is empty."""
    mask: Bool[Tensor, "height width"] | None = None
    """The mask is False where the photo says nothing about the scene."""

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] == 4

    @property
    def bytes(self) -> int:
        return self.pixels.numel() + (0 if self.mask is None else self.mask.numel())

    def over(self, background: Colour) -> Float[Tensor, "3 height width"]:
        """Composites the photo over a background, in colours from 0 to 1."""
        channels = self.pixels.permute(2, 0, 1) / 255
        if not self.has_alpha:
            return channels
        return torch.lerp(upload(background, channels)[:, None, None], channels[:3], channels[3:])

    def to(self, device: torch.device | str) -> Photo:
        to_gpu = torch.device(device).type != "cpu"  # Only a copy to a GPU is safe to use without waiting for it.
        mask = None if self.mask is None else self.mask.to(device, non_blocking=to_gpu)
        return Photo(self.pixels.to(device, non_blocking=to_gpu), mask)

    def cropped(self, left: int, top: int, width: int, height: int) -> Photo:
        window = slice(top, top + height), slice(left, left + width)
        return Photo(self.pixels[window], None if self.mask is None else self.mask[window])

    def resized(self, width: int, height: int) -> Photo:
        if self.pixels.shape[:2] == (height, width):
            return self
        return self.resampled(area_filter(width, height))

    def resampled(self, resample: Resample) -> Photo:
        """Passes the pixels and the mask through one filter.

        Alpha is premultiplied for it, so that the colours under clear pixels count for nothing.
        """
        pixels, mask = self.pixels.numpy(force=True), None
        if self.has_alpha:
            pixels = cv2.cvtColor(resample(cv2.cvtColor(pixels, cv2.COLOR_RGBA2mRGBA)), cv2.COLOR_mRGBA2RGBA)
        else:
            pixels = resample(pixels)
        if self.mask is not None:
            mask = resampled_mask(self.mask.numpy(force=True), resample)
        return Photo(torch.from_numpy(pixels), mask).to(self.pixels.device)


def as_pixels(colour: Float[Tensor, "3 height width"]) -> UInt8[Tensor, "height width 3"]:
    """Rounds a rendered image to bytes, in the layout of a photo."""
    return (colour.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous()


def area_filter(width: int, height: int) -> Resample:
    """Makes the filter that resizes an image by averaging over each new pixel's area."""
    return lambda image: cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def resampled_mask(mask: Bool[np.ndarray, "rows columns"], resample: Resample) -> Bool[Tensor, "height width"]:
    """Passes a mask through a filter. A pixel that takes anything from a masked one is masked too."""
    return torch.from_numpy(resample(mask * np.uint8(255)) == 255)
