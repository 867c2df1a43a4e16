"""What a capture's files say, at full precision and in the capture's own coordinates."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8

from ns_common.camera import Camera
from ns_common.capture.lens import Lens
from ns_common.errors import UserError

SPLITS = "train", "val", "test"
"""A capture may list its own photos for each of these."""
GREY = 128
"""Points that come without a colour get this level of 255 in each channel."""
_PHOTO_SUFFIXES = ".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp"
"""A file that is listed with no suffix may have any of these."""

Cloud = tuple[Float[np.ndarray, "n 3"], UInt8[np.ndarray, "n 3"]]
"""A point cloud is its points' positions and their colours."""


def no_points() -> Cloud:
    return np.zeros((0, 3)), np.zeros((0, 3), np.uint8)


@dataclass(frozen=True)
class Frame:
    """A photo as its capture lists it, with its camera and the files that go with it."""

    path: Path
    camera: Camera
    lens: Lens
    mask: Path | None = None
    depth: Path | None = None


@dataclass(frozen=True)
class Listing:
    """A capture's frames and split, before any photo or point has been read."""

    folder: Path
    frames: list[Frame]
    points: Callable[[], Cloud] = no_points
    splits: dict[str, set[Path]] = field(default_factory=dict)
    """These are the photos that the capture itself puts in `train`, `val` and `test`."""
    applied_transform: Float[np.ndarray, "3 4"] = field(default_factory=lambda: np.eye(4)[:3])
    applied_scale: float = 1.0
    """These two were applied to the original coordinates before they were saved."""
    orientation: str | None = None
    """This is nerfstudio's `orientation_method`, if the capture insists on one."""
    axes: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))
    """The reader applied this transform to the poses and points that the files give."""
    sized: bool = False
    """Whether the frames already name the right downscaled files, and their cameras have those files' sizes."""


def each_once(frames: list[Frame]) -> list[Frame]:
    """Puts frames in name order, without repeats. A repeated photo could be both held out and trained on."""
    found: dict[Path, Frame] = {}
    for frame in frames:
        if not np.array_equal(found.setdefault(frame.path, frame).camera.pose, frame.camera.pose, equal_nan=True):
            raise UserError(f"{frame.path} is listed twice, with different poses. Remove one of its frames.")
    if len(found) < len(frames):
        print(f"Leaving out {len(frames) - len(found)} of {len(frames)} frames, which repeat others.")
    return sorted(found.values(), key=lambda frame: str(frame.path))


class Files:
    """Finds a listed file in a folder, as the system that wrote the list would.

    The name may have either slash, any case, and its accents composed either way. A name with no suffix, as in
    Blender's sets, may have any photo's. A file that is not found keeps its listed name.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._entries = folder, lru_cache(None)(_entries)

    def __call__(self, listed: str) -> Path:
        relative = Path(listed.replace("\\", "/"))
        path = self._folder / relative
        if path.is_file():
            return path
        found = self._folder
        for part in relative.parts:
            entries = self._entries(found)
            matches = [entry for suffix in ("", *_PHOTO_SUFFIXES) for entry in entries.get(_folded(part) + suffix, ())]
            found = matches[0] if len(matches) == 1 and not (found / part).is_dir() else found / part
        return found


def _entries(folder: Path) -> dict[str, list[Path]]:
    """Lists a folder's entries by their names with case and accents folded."""
    entries: dict[str, list[Path]] = {}
    for entry in folder.glob("*"):
        entries.setdefault(_folded(entry.name), []).append(entry)
    return entries


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
