"""Pairing photos with the masks in a folder, by their names."""

import os
from dataclasses import replace
from pathlib import Path

from ns_common.errors import UserError
from ns_common.layouts.readers.listing import Files, Frame
from ns_common.layouts.readers.sizes import DOWNSCALE_FACTORS


def with_named_masks(frames: list[Frame], photos: Path, masks: Path) -> list[Frame]:
    """Gives each frame, whose photo is in the folder `photos`, its mask in the folder `masks`, if it has one."""
    if not (folders := _with_downscaled(masks)):
        raise UserError(f"There is no folder of masks at {masks}.")
    masked = _paired(frames, [(photos, folder) for folder in folders])
    if frames and not any(frame.mask for frame in masked):
        raise UserError(_no_mask_fits(folders[0], frames[0]))
    return masked


def with_unnamed_masks(frames: list[Frame], capture: Path) -> list[Frame]:
    """Looks for a `masks` folder beside the photos' folder, or in the capture's, unless some frame has a mask already.

    A mask's name keeps as much of its photo's path as tells the photos apart, so that `train/0.png` and `test/0.png`
    never share one.
    """
    parents = {frame.path.parent.relative_to(capture) for frame in frames if frame.path.is_relative_to(capture)}
    if not parents or any(frame.mask for frame in frames):
        return frames
    common = Path(os.path.commonpath(parents))
    places = [
        (capture / photos, folder)
        for photos in reversed([common, *common.parents])
        for beside in dict.fromkeys([capture / photos.parent, capture])
        for folder in _with_downscaled(beside / "masks")
    ]
    masked = _paired(frames, places)
    if places and not any(frame.mask for frame in masked) and any(places[0][1].glob("[!.]*")):
        print(f"{_no_mask_fits(places[0][1], frames[0])} No mask is used.")
    return masked


def _with_downscaled(masks: Path) -> list[Path]:
    """Lists those of `masks`, `masks_2` and so on that exist. A mask of any size serves, since it is resized."""
    folders = (Path(f"{masks}_{factor}") if factor > 1 else masks for factor in DOWNSCALE_FACTORS)
    return [folder for folder in folders if folder.is_dir()]


def _paired(frames: list[Frame], places: list[tuple[Path, Path]]) -> list[Frame]:
    """Each place is a folder of photos, and a folder of masks that mirrors it. The first that has a mask gives it."""
    finders = [(photos, Files(masks)) for photos, masks in places]

    def mask_of(photo: Path) -> Path | None:
        for photos, files in finders:
            if photo.is_relative_to(photos):
                name = photo.relative_to(photos)
                # COLMAP's name, nerfstudio's, the photo's own, and the photo's stem with any image's suffix.
                for candidate in f"{name}.png", name.with_suffix(".png"), name, name.with_suffix(""):
                    if (path := files(str(candidate))).is_file() and path != photo:
                        return path
        return None

    return [replace(frame, mask=mask_of(frame.path)) for frame in frames] if places else frames


def _no_mask_fits(masks: Path, frame: Frame) -> str:
    name = frame.path.name
    return f"No file in {masks} is named after a photo, as {name}.png or {frame.path.stem}.png would be after {name}."
