"""Copying photos into a capture: upright, small enough, in 8 bits, and with none of their tags."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import ExifTags, Image, ImageOps
from pillow_heif import register_heif_opener
from rich.progress import track

from ns_common.capture.photo_files import as_rgb, opened
from ns_common.errors import UserError
from ns_common.limits import require_at_most

_SUFFIXES = ".jpg", ".jpeg", ".png", ".heic", ".heif", ".avif", ".webp", ".tif", ".tiff", ".bmp"
_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_LENS_TAGS = "Make", "Model", "LensModel", "FocalLength", "DigitalZoomRatio", "FocalLengthIn35mmFilm"


@dataclass(frozen=True)
class Optics:
    """Photos that have the same are taken to share one lens."""

    width: int
    height: int
    focal: float | None = None
    """In pixels, if the tags say."""
    tags: str = ""


@dataclass(frozen=True)
class Shot:
    name: str
    origin: str
    """What the user knows it by."""
    optics: Optics


def find(folder: Path) -> list[Path]:
    """In order, with 9 before 10. Hidden files and nerfstudio's shrunk copies are passed over."""
    skipped = re.compile(r"\..*|__MACOSX|@eaDir|images_\d+")
    files = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and path.is_file()
        and not any(map(skipped.fullmatch, path.relative_to(folder).parts))
    ]
    require_at_most("photos", len(files), folder)
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).casefold()))


def copy(files: list[Path], folder: Path, images: Path, side: int) -> list[Shot]:
    """A photo that cannot be read is named and left out."""
    register_heif_opener()

    def one(index: int) -> Shot | None:
        path = files[index]
        try:
            with opened(path) as stored:
                exif = stored.getexif()
                tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
                shrink = side / max(stored.size)
                stored.draft(None, (math.ceil(stored.width * shrink), math.ceil(stored.height * shrink)))
                image = as_rgb(ImageOps.exif_transpose(stored))
        except UserError as error:
            print(f"Leaving out a photo. {error}")
            return None
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", path.stem)[:100]
        name, (width, height) = save(image, images / f"{index:05d}_{stem}", side)
        *lens, equivalent = (tags.get(ExifTags.Base[tag]) for tag in _LENS_TAGS)
        focal = equivalent * math.hypot(width, height) / _FULL_FRAME_DIAGONAL if isinstance(equivalent, int) else None
        return Shot(name, str(path.relative_to(folder)), Optics(width, height, focal or None, str(lens)))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(filter(None, track(pool.map(one, range(len(files))), "Reading photos", len(files))))


def save(image: Image.Image, stem: Path, side: int) -> tuple[str, tuple[int, int]]:
    """Only the pixels are saved, so no place, time or serial number goes along. Returns the name and the size."""
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    clear = image.mode == "RGBA" and image.getchannel("A").getextrema() != (255, 255)
    image, path = image if clear else image.convert("RGB"), stem.with_suffix(".png" if clear else ".jpg")
    image.info = {}
    image.save(path, quality=96, subsampling=0)
    return path.name, image.size
