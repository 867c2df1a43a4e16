"""A photo in memory, and reading one from a file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from PIL import Image, ImageOps
from torch import Tensor

from ns_common.errors import UserError
from ns_common.rendering import Colour


@dataclass(frozen=True)
class Photo:
    pixels: UInt8[Tensor, "height width channels"]
    """RGB, or RGBA whose alpha is a target: where it is 0, the scene is empty."""
    mask: Bool[Tensor, "height width"] | None = None
    """False where the photo says nothing about the scene."""

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] == 4

    def over(self, background: Colour) -> Float[Tensor, "3 height width"]:
        channels = self.pixels.permute(2, 0, 1) / 255
        if not self.has_alpha:
            return channels
        return torch.lerp(channels.new_tensor(background)[:, None, None], channels[:3], channels[3:])

    def to(self, device: torch.device | str) -> Photo:
        return Photo(self.pixels.to(device), None if self.mask is None else self.mask.to(device))

    def cropped(self, left: int, top: int, width: int, height: int) -> Photo:
        window = slice(top, top + height), slice(left, left + width)
        return Photo(self.pixels[window], None if self.mask is None else self.mask[window])

    def resized(self, width: int, height: int) -> Photo:
        if self.pixels.shape[:2] == (height, width):
            return self
        return self.resampled(lambda image: cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))

    def resampled(self, resample: Callable[[np.ndarray], np.ndarray]) -> Photo:
        """Pixels and mask through one filter. A pixel that takes from a masked one is masked."""
        pixels = torch.from_numpy(resample(self.pixels.numpy(force=True)))
        mask = None
        if self.mask is not None:
            mask = torch.from_numpy(resample(self.mask.numpy(force=True) * np.uint8(255)) == 255)
        return Photo(pixels, mask).to(self.pixels.device)


def read_photo(path: Path, size: tuple[int, int], mask_path: Path | None = None) -> Photo:
    """Reads a photo, and its mask, for a camera whose (width, height) is `size`."""
    pixels = _read(path, size)
    if pixels.shape[2] == 4 and pixels[..., 3].min() == 255:
        pixels = pixels[..., :3].copy()
    mask = None if mask_path is None else torch.from_numpy(_read(mask_path, size)[..., :3].any(-1))
    return Photo(torch.from_numpy(pixels), mask)


def _read(path: Path, size: tuple[int, int]) -> UInt8[np.ndarray, "height width channels"]:
    def fits(image: Image.Image) -> bool:  # Downscaling tools and dataparsers round differently.
        return abs(image.width - size[0]) <= 1 and abs(image.height - size[1]) <= 1

    try:
        with Image.open(path) as stored:
            # COLMAP computes poses on the stored pixels. Other tools turn them first, which shows in the size.
            image = stored if fits(stored) else ImageOps.exif_transpose(stored)
            if not fits(image):
                raise UserError(f"{path} is {stored.width}×{stored.height}, but its camera is {size[0]}×{size[1]}.")
            if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it.
                image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB").resize(size))
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
