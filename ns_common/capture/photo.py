"""A photo in memory, and reading one from a file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from PIL import ExifTags, Image, ImageFile, ImageOps
from torch import Tensor

from ns_common.errors import UserError
from ns_common.limits import require_at_most
from ns_common.native.device import upload
from ns_common.rendering import Colour

Resample = Callable[[np.ndarray], np.ndarray]
Size = tuple[int, int]
"""Width and height."""


@dataclass(frozen=True)
class Photo:
    pixels: UInt8[Tensor, "height width channels"]
    """RGB, or RGBA whose alpha is a target: where it is 0, the scene is empty."""
    mask: Bool[Tensor, "height width"] | None = None
    """False where the photo says nothing about the scene."""

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] == 4

    @property
    def bytes(self) -> int:
        return self.pixels.numel() + (0 if self.mask is None else self.mask.numel())

    def over(self, background: Colour) -> Float[Tensor, "3 height width"]:
        channels = self.pixels.permute(2, 0, 1) / 255
        if not self.has_alpha:
            return channels
        return torch.lerp(upload(background, channels)[:, None, None], channels[:3], channels[3:])

    def to(self, device: torch.device | str) -> Photo:
        upward = torch.device(device).type != "cpu"  # Only such a copy is safe without waiting.
        mask = None if self.mask is None else self.mask.to(device, non_blocking=upward)
        return Photo(self.pixels.to(device, non_blocking=upward), mask)

    def cropped(self, left: int, top: int, width: int, height: int) -> Photo:
        window = slice(top, top + height), slice(left, left + width)
        return Photo(self.pixels[window], None if self.mask is None else self.mask[window])

    def resized(self, width: int, height: int) -> Photo:
        if self.pixels.shape[:2] == (height, width):
            return self
        return self.resampled(_resizing((width, height)))

    def resampled(self, resample: Resample) -> Photo:
        """Pixels and mask through one filter. A pixel that takes from a masked one is masked, and the colours
        under clear pixels count for nothing."""
        pixels, mask = self.pixels.numpy(force=True), None
        if self.has_alpha:
            pixels = cv2.cvtColor(resample(cv2.cvtColor(pixels, cv2.COLOR_RGBA2mRGBA)), cv2.COLOR_mRGBA2RGBA)
        else:
            pixels = resample(pixels)
        if self.mask is not None:
            mask = _wholly_kept(self.mask.numpy(force=True), resample)
        return Photo(torch.from_numpy(pixels), mask).to(self.pixels.device)


def as_pixels(colour: Float[Tensor, "3 height width"]) -> UInt8[Tensor, "height width 3"]:
    return (colour.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous()


def read_photo(path: Path, size: Size, mask_path: Path | None = None, wanted: Size | None = None) -> Photo:
    """Reads a photo, and its mask, for a camera of `size`, and resizes them to `wanted`."""
    wanted = wanted or size
    with _upright(path, size, wanted, lambda w, h: abs(w - size[0]) <= 1 and abs(h - size[1]) <= 1) as image:
        pixels = np.array(as_rgb(image))
    if pixels.shape[2] == 4 and pixels[..., 3].min() == 255:
        pixels = pixels[..., :3].copy()
    photo = Photo(torch.from_numpy(pixels)).resized(*wanted)
    return photo if mask_path is None else Photo(photo.pixels, _read_mask(mask_path, size, wanted))


def _read_mask(path: Path, size: Size, wanted: Size) -> Bool[Tensor, "height width"]:
    """White, 1 or any strong colour keeps a pixel. JPEG leaves faint specks in the black."""
    with _upright(path, size, wanted, lambda width, height: abs(width * size[1] / height - size[0]) <= 2) as image:
        stored = np.atleast_3d(np.asarray(image if image.mode[0] in "IF" else as_rgb(image)))
    strength = stored[..., :3].max(-1)
    if stored.shape[2] == 4:
        if not strength.any() and np.ptp(stored[..., 3]):
            raise UserError(f"{path} is black and clear, so either part may be the mask. Make what counts white.")
        strength *= stored[..., 3] > 127
    return _wholly_kept(strength > strength.max() / 4, _resizing(wanted))


def _wholly_kept(mask: np.ndarray, resample: Resample) -> Bool[Tensor, "height width"]:
    return torch.from_numpy(resample(mask * np.uint8(255)) == 255)


def _resizing(size: Size) -> Resample:
    return lambda image: cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def photo_sizes(path: Path) -> list[Size]:
    """As it is stored and, if that differs, as its EXIF tag turns it."""
    with opened(path) as image:
        # Pillow decodes a whole PNG to look for a late tag, so only an early one counts.
        turned = (image.format != "PNG" or "exif" in image.info) and image.getexif().get(
            ExifTags.Base.Orientation
        ) in range(5, 9)
        return [image.size, image.size[::-1]] if turned else [image.size]


def check_photo(path: Path) -> None:
    """Finds a truncated file in a fraction of the time that reading it takes."""
    with opened(path) as image:
        if image.format == "PNG":
            image.verify()
        else:
            image.draft("L", (1, 1))
            image.load()


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as image:
            require_at_most("pixels", image.width * image.height, path)
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


@contextmanager
def _upright(path: Path, size: Size, wanted: Size, fits: Callable[[int, int], bool]) -> Iterator[Image.Image]:
    with opened(path) as stored:
        image: Image.Image = stored
        # COLMAP computes poses on the stored pixels. Other tools turn them first, which shows in the size.
        if not fits(*stored.size):
            image = ImageOps.exif_transpose(stored)
            if not fits(*image.size):
                raise UserError(f"{path} is {stored.width}×{stored.height}, but its camera is {size[0]}×{size[1]}.")
        elif stored.width % 8 == stored.height % 8 == 0:
            stored.draft(None, wanted)  # JPEG decodes faster at a half, a quarter or an eighth.
        yield image


def as_rgb(image: Image.Image) -> Image.Image:
    """In 8 bits, with alpha if it has any."""
    if image.mode[0] in "IF":  # Pillow clips 16-bit and float grey instead of scaling it.
        levels = np.asarray(image) * (255.0 if image.mode == "F" else 1 / 257)
        image = Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))
    return image.convert("RGBA" if image.has_transparency_data else "RGB")
