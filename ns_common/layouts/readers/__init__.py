"""The layouts in which captures come, each read into one `Listing`."""

from dataclasses import replace
from pathlib import Path

from ns_common.layouts.finding import Layout, find_layout, only_capture
from ns_common.layouts.options import ColmapOptions, LoadOptions
from ns_common.layouts.readers.colmap import read_colmap
from ns_common.layouts.readers.listing import Listing, each_once
from ns_common.layouts.readers.masks import with_unnamed_masks
from ns_common.layouts.readers.transforms_json import read_blender, read_scannetpp, read_transforms


def read_listing(path: Path, options: LoadOptions) -> Listing:
    """Finds the layout of the one capture at `path`, and lists its frames in name order."""
    colmap = options.colmap or ColmapOptions()
    capture = only_capture(path, colmap.model)
    # A folder in which nothing is found goes to the COLMAP reader, which says what it lacks.
    layout = (None if options.colmap else find_layout(capture)) or Layout("colmap", capture)
    if layout.kind == "colmap":
        listing = read_colmap(layout.folder, options)
    elif layout.transforms is None:
        listing = read_blender(layout.folder)
    elif layout.kind == "scannetpp":
        listing = read_scannetpp(layout.folder, layout.transforms)
    else:
        listing = read_transforms(layout.transforms, options.largest_model)
    frames = each_once(listing.frames)
    return replace(listing, frames=with_unnamed_masks(frames, listing.folder) if options.find_masks else frames)
