"""Writing a generated capture as a folder in nerfstudio's format."""

from pathlib import Path

from PIL import Image

from ns_common.capture import Capture
from ns_common.layouts.writing import frame_entry, write_transforms


def write_folder(capture: Capture, folder: Path) -> None:
    """Writes the photos, a transforms.json and the sparse points. Masks and depth images are not written."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, photo in zip(capture.names, capture.photos, strict=True):
        Image.fromarray(photo.pixels.numpy()).save(folder / "images" / name, compress_level=1)
    frames = list(map(frame_entry, capture.names, capture.cameras))
    write_transforms(folder, frames, capture.points, capture.point_colours)
