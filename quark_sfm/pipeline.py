"""The whole way from the user's photos and videos to a capture on disk."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ns_common.errors import UserError
from ns_common.files import written_folder
from ns_common.layouts.writing import frame_entry, write_transforms
from quark_sfm.inputs.reading import Notify, read_input
from quark_sfm.levelling.rotating import level, set_images_upright
from quark_sfm.poses.model import SparseModel
from quark_sfm.poses.process import find_poses_in_child
from quark_sfm.poses.strategy import MIN_IMAGES, SHOOTING_ADVICE


@dataclass(frozen=True)
class Summary:
    """What became of the photos and frames that were read."""

    placed: int
    unplaced: list[str]
    """Those that are left out of the capture, as the user knows them."""
    points: int


def prepare_capture(source: Path, out: Path, max_side: int, frames: int | None, notify: Notify) -> Summary:
    """Writes a capture with z up to the new or empty folder `out`, or raises a UserError and writes nothing.

    `source` is a video, or a folder of photos and videos. Each video stream gives `frames` frames, or a number that
    suits its length. Images are shrunk to `max_side` pixels on their longer side.
    """
    if not source.exists():
        raise UserError(f"There is no folder of photos, and no video, at {source}.")
    with written_folder(out) as capture:
        folder = capture / "images"
        folder.mkdir()
        images = read_input(source, folder, max_side, frames, notify)
        if len(images) < MIN_IMAGES:
            found = f"{source} gives {len(images)} photos, and poses need at least {MIN_IMAGES}."
            raise UserError(f"{found} {SHOOTING_ADVICE}")
        with TemporaryDirectory(dir=capture) as scratch:
            model = find_poses_in_child(images, folder, Path(scratch), torch.get_num_threads())
        for path in list(folder.iterdir()):
            if path.name not in model.views:
                path.unlink()
        _write(set_images_upright(level(model), folder), capture)
    unplaced = [image.source for image in images if image.name not in model.views]
    return Summary(len(model.views), unplaced, len(model.points))


def _write(model: SparseModel, capture: Path) -> None:
    frames = [
        frame_entry(name, view.camera) | {"camera_model": "OPENCV", "k1": view.k1}
        for name, view in sorted(model.views.items())
    ]
    write_transforms(capture, frames, model.points, model.colours, z_up=True)
