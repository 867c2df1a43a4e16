"""Listing the photos and videos in a folder."""

import re
from pathlib import Path

from ns_common.limits import require_at_most

_PHOTO_SUFFIXES = ".jpg", ".jpeg", ".png", ".heic", ".heif", ".avif", ".webp", ".tif", ".tiff", ".bmp"
_VIDEO_SUFFIXES = ".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".3gp"
_IGNORED = re.compile(r"\..*|__MACOSX|@eaDir|images_\d+")
"""The names of hidden files, of macOS's and Synology's metadata folders, and of nerfstudio's downscaled copies."""


def find_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the photos and the videos in `folder` and its subfolders, each sorted by name with 9 before 10."""
    files = [
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(map(_IGNORED.fullmatch, path.relative_to(folder).parts))
    ]
    files.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).casefold()))
    photos = [path for path in files if path.suffix.lower() in _PHOTO_SUFFIXES]
    require_at_most("photos", len(photos), folder)
    return photos, [path for path in files if path.suffix.lower() in _VIDEO_SUFFIXES]
