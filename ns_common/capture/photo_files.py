"""Reading photos and masks from image files, in any format, orientation and colour profile."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps
from torch import Tensor

from ns_common.capture.photo import Photo, area_filter, resampled_mask
from ns_common.errors import UserError
from ns_common.limits import require_at_most

Size = tuple[int, int]
"""A size is a width and a height, in pixels."""

_QUARTER_TURNS = range(5, 9)
"""These values of the EXIF orientation tag swap a photo's width and height."""
_SRGB_TOLERANCE = 3
"""A profile that moves no colour by more levels of 255 than this is sRGB. Vendors round its numbers differently."""
_KEPT_PROFILES = 16
"""So many profiles stay parsed. A capture seldom has more than one for each camera."""


def read_photo(
    path: Path, size: Size, mask_path: Path | None = None, wanted: Size | None = None, convert_profile: bool = True
) -> Photo:
    """Reads a photo, and its mask, for a camera of `size`, and resizes them to `wanted`."""
    wanted = wanted or size
    with _upright(path, size, wanted, lambda w, h: abs(w - size[0]) <= 1 and abs(h - size[1]) <= 1) as image:
        pixels = np.array(as_rgb(image, convert_profile))
    if pixels.shape[2] == 4 and pixels[..., 3].min() == 255:
        pixels = pixels[..., :3].copy()
    photo = Photo(torch.from_numpy(pixels)).resized(*wanted)
    return photo if mask_path is None else Photo(photo.pixels, _read_mask(mask_path, size, wanted))


def _read_mask(path: Path, size: Size, wanted: Size) -> Bool[Tensor, "height width"]:
    """Reads a mask, in which white, 1 or any strong colour keeps a pixel. JPEG leaves faint specks in the black."""

    def has_the_shape(width: int, height: int) -> bool:
        scale = size[1] / height
        return abs(width * scale - size[0]) <= 2 * max(1, scale)

    with _upright(path, size, wanted, has_the_shape) as image:
        stored = np.atleast_3d(np.asarray(image if _is_deep_grey(image) else as_rgb(image, convert_profile=False)))
    strength = stored[..., :3].max(-1)
    if stored.shape[2] == 4:
        if not strength.any() and np.ptp(stored[..., 3]):
            raise UserError(f"{path} is black and clear, so either part may be the mask. Make what counts white.")
        strength *= stored[..., 3] > 127
    return resampled_mask(strength > strength.max() / 4, area_filter(*wanted))


def photo_sizes(path: Path) -> list[Size]:
    """Gives a photo's size as it is stored and, if that differs, as its EXIF tag turns it."""
    with opened(path) as image:
        # Pillow decodes a whole PNG to look for a late tag, so only an early one counts.
        has_tags = image.format != "PNG" or "exif" in image.info
        turned = has_tags and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return [image.size, image.size[::-1]] if turned else [image.size]


def check_photo(path: Path) -> None:
    """Refuses a truncated file, in a fraction of the time that reading it takes."""
    with opened(path) as image:
        if image.format == "PNG":
            image.verify()
        else:
            image.draft("L", (1, 1))
            image.load()


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Opens an image file. A fault in decoding it, even inside the block, becomes a message that names it."""
    try:
        with Image.open(path) as image:
            require_at_most("pixels", image.width * image.height, path)
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


@contextmanager
def _upright(path: Path, size: Size, wanted: Size, fits: Callable[[int, int], bool]) -> Iterator[Image.Image]:
    """Opens an image the way up that fits its camera, for reading at no less than the wanted size."""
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


def as_rgb(image: Image.Image, convert_profile: bool = True) -> Image.Image:
    """Converts an image to 8-bit sRGB, with alpha if it has any. The result carries no colour profile.

    A profile that is broken, or is for another kind of pixel than the image's, is ignored, as browsers ignore it.
    """
    plain = image
    if _is_deep_grey(image):  # Pillow would clip these instead of scaling them.
        levels = np.asarray(image) * (255.0 if image.mode == "F" else 1 / 257)
        plain = Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))
    plain = plain.convert("RGBA" if plain.has_transparency_data else "RGB")
    result, profile = plain, image.info.get("icc_profile")
    if convert_profile and isinstance(profile, bytes):
        if Image.getmodebase(image.mode) == "L" and (table := _grey_table(profile)) is not None:
            result = Image.fromarray(table[_grey_levels(image)]).convert("RGB")
        elif transform := _colour_transform(profile, "CMYK" if image.mode == "CMYK" else "RGB"):
            result = transform.apply(image if image.mode == "CMYK" else plain.convert("RGB"))
        if result.mode != plain.mode:
            result.putalpha(plain.getchannel("A"))
    result.info.pop("icc_profile", None)
    return result


def _is_deep_grey(image: Image.Image) -> bool:
    """Says whether an image is grey in 16 bits, 32 bits or floats."""
    return image.mode[0] in "IF"


def _grey_levels(image: Image.Image) -> np.ndarray:
    """Gives a grey image's levels in 16 bits, which the shadows of a linear profile need."""
    if not _is_deep_grey(image):
        return np.asarray(image.convert("L")) * np.uint16(257)
    return np.rint(np.asarray(image) * (65535.0 if image.mode == "F" else 1.0)).clip(0, 65535).astype(np.uint16)


def _transform_to_srgb(profile: bytes, mode: str, flags: int = 0) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            ImageCms.getOpenProfile(BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags(flags),
        )
    except ImageCms.PyCMSError:
        return None


@lru_cache(_KEPT_PROFILES)
def _grey_table(profile: bytes) -> UInt8[np.ndarray, " 65536"] | None:
    """Tabulates the sRGB level of every 16-bit level of a grey profile.

    LittleCMS's own shortcut for grey interpolates between a few levels, which bends the shadows.
    """
    if (transform := _transform_to_srgb(profile, "I;16", ImageCms.Flags.NOOPTIMIZE)) is None:
        return None
    return np.asarray(transform.apply(Image.fromarray(np.arange(65536, dtype=np.uint16)[None])))[0, :, 1]


@lru_cache(_KEPT_PROFILES)
def _colour_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Builds the transform from an RGB or CMYK profile to sRGB, unless there is nothing for it to do."""
    transform = _transform_to_srgb(profile, mode)
    if transform is None or mode != "RGB":
        return transform
    lattice = np.mgrid[:256:15, :256:15, :256:15].reshape(3, 1, -1).transpose(1, 2, 0).astype(np.uint8)
    moved = np.asarray(transform.apply(Image.fromarray(lattice))).astype(int) - lattice
    return transform if np.abs(moved).max() > _SRGB_TOLERANCE else None
