"""The layouts in which captures come, each read into one `Listing`."""

from dataclasses import replace
from pathlib import Path

from ns_common.errors import UserError
from ns_common.layouts.finding import colmap_model, find_captures
from ns_common.layouts.options import ColmapOptions, LoadOptions
from ns_common.layouts.readers.colmap import read_colmap
from ns_common.layouts.readers.listing import Listing, each_once
from ns_common.layouts.readers.transforms_json import read_blender, read_transforms


def read_listing(path: Path, options: LoadOptions) -> Listing:
    """Finds the layout of the one capture at `path`, and lists its frames in name order."""
    colmap = options.colmap or ColmapOptions()
    captures = find_captures(path, colmap.model) or [path]
    if len(captures) > 1:
        raise UserError(f"{path} holds {len(captures)} captures. Name one, such as {captures[0]}.")
    listing = _read(captures[0], options)
    return replace(listing, frames=each_once(listing.frames))


def _read(path: Path, options: LoadOptions) -> Listing:
    if options.colmap is None:
        if path.is_file():
            return read_transforms(path)
        if (path / "transforms.json").is_file():
            return read_transforms(path / "transforms.json")
        if (path / "transforms_train.json").is_file():
            return read_blender(path)
    colmap = options.colmap or ColmapOptions()
    model = colmap_model(path, colmap.model)
    if model is None:
        raise UserError(
            f"{path} has no transforms.json, transforms_train.json or COLMAP model. Name the capture with --data. "
            "For another layout, end the command with its dataparser."
        )
    return read_colmap(path, model, colmap.images, colmap.masks, colmap.depths, colmap.y_is_down)
