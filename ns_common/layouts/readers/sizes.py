"""Choosing among a capture's downscaled folders, and fitting its cameras to the photos that are there."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ns_common.capture.photo_files import photo_sizes
from ns_common.errors import UserError
from ns_common.layouts.readers.listing import Files, Frame

DOWNSCALE_FACTORS = 1, 2, 4, 8, 16
"""Data sets and `ns-process-data` keep photos that are smaller by these factors, in `images_2` and so on."""
_ROUNDING = 2
"""A downscaled photo's longer side may be off by so many pixels, since tools round differently."""


def downscaled(frames: list[Frame], folder: Path, side: int, factor: int | None) -> tuple[list[Frame], int]:
    """Moves frames to the folder of `factor`, or else to the first whose photos fit `side`, and gives its factor too.

    A folder that lacks photos which another has is passed over.
    """
    files = Files(folder)

    def moved(path: Path, by: int) -> Path:
        parts = path.relative_to(folder).parts if path.is_relative_to(folder) else ()
        return files("/".join([f"{parts[0]}_{by}", *parts[1:]])) if by > 1 and len(parts) > 1 else path

    paths = {by: [moved(frame.path, by) for frame in frames] for by in sorted({*DOWNSCALE_FACTORS, factor or 1})}
    present = {by: sum(path.is_file() for path in own) for by, own in paths.items() if by == 1 or own != paths[1]}
    whole = [by for by, count in present.items() if count == max(present.values())]
    longest = max(max(frame.camera.width, frame.camera.height) for frame in frames)
    if factor is None:
        chosen = next((by for by in whole if longest / by <= side), whole[-1])
    else:
        chosen = max((by for by in whole if by <= factor), default=whole[0])
    return [
        replace(
            frame, path=path, mask=mask if frame.mask and (mask := moved(frame.mask, chosen)).is_file() else frame.mask
        )
        for frame, path in zip(frames, paths[chosen], strict=True)
    ], chosen


def fitted(frames: list[Frame], factor: int) -> list[Frame]:
    """Scales cameras to photos that were all resized alike. Any other disagreement is an error."""
    sizes = {index: _size(frame) for index, frame in enumerate(frames) if frame.path.is_file()}
    ratios = {
        index: max(size) / max(frames[index].camera.width, frames[index].camera.height) for index, size in sizes.items()
    }
    usual = float(np.quantile(list(ratios.values()), 0.5, method="nearest"))
    for index, (width, height) in sizes.items():
        if abs(max(width, height) * (1 - usual / ratios[index])) > _ROUNDING:
            raise UserError(_mismatch(frames[index], width, height))
    first = next(iter(sizes))
    if abs(max(sizes[first]) * (1 - 1 / (factor * usual))) > _ROUNDING:
        print(f"{_mismatch(frames[first], *sizes[first])} All photos differ alike, so the cameras are scaled to them.")
    return [
        replace(frame, camera=frame.camera.resized(*sizes[index]) if index in sizes else frame.camera.scaled(usual))
        for index, frame in enumerate(frames)
    ]


def _size(frame: Frame) -> tuple[int, int]:
    """Gives a photo's size as stored or as rotated by EXIF, whichever has its camera's shape to within rounding."""
    sizes, camera = photo_sizes(frame.path), frame.camera
    for width, height in sizes:
        if abs(width * camera.height - height * camera.width) <= camera.width + camera.height:
            return width, height
    raise UserError(_mismatch(frame, *sizes[0]))


def _mismatch(frame: Frame, width: int, height: int) -> str:
    return f"{frame.path} is {width}×{height}, but its camera is {frame.camera.width}×{frame.camera.height}."
