"""nerfstudio's dataparsers, as options and conventions for `load_capture`.

For `nerfstudio-data`, `colmap` and `phototourism-data`, only the settings are taken, and our own readers read the
files. Any other dataparser reads them itself.
"""

import math
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from nerfstudio.cameras.camera_utils import auto_orient_and_center_poses
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig, DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.dataparsers.phototourism_dataparser import PhototourismDataParserConfig
from nerfstudio.data.utils import dataparsers_utils

from ns_common.errors import UserError, require_within
from ns_common.host.data.cameras import from_nerfstudio, lenses_of
from ns_common.layouts import ColmapOptions, LoadOptions
from ns_common.layouts.conventions import (
    Conventions,
    Poses,
    Split,
    Transform,
    holding_out,
    listed_split,
    normalising_transform,
)
from ns_common.layouts.readers.listing import GREY, Cloud, Frame, Listing

StandardParser = NerfstudioDataParserConfig | ColmapDataParserConfig | PhototourismDataParserConfig
"""Our own readers stand in for these dataparsers."""


def is_standard(parser: DataParserConfig) -> bool:
    """Says whether our own readers stand in for a dataparser. A subclass may read anything, so it does not count."""
    return type(parser) in get_args(StandardParser)


def with_parser_options(options: LoadOptions, parser: Any) -> LoadOptions:
    """Adds a dataparser's settings about files to the options for `load_capture`."""
    options = replace(options, depth_unit=getattr(parser, "depth_unit_scale_factor", options.depth_unit))
    if not is_standard(parser):
        return options
    options = replace(options, downscale_factor=getattr(parser, "downscale_factor", None))
    if not isinstance(parser, ColmapDataParserConfig):
        return options
    # A path that was typed must exist. Format 1 did not insist, and neither does the parser's default.
    optional = parser.colmap_path == ColmapDataParserConfig.colmap_path or not options.largest_model
    model = None if optional and not (parser.data / parser.colmap_path).exists() else parser.colmap_path
    if model == ColmapDataParserConfig.colmap_path and options.largest_model:
        model = model.parent  # The default names the first sub-model, and the largest is wanted.
    y_is_down = parser.assume_colmap_world_coordinate_convention
    return replace(
        options, colmap=ColmapOptions(model, parser.images_path, parser.masks_path, parser.depths_path, y_is_down)
    )


def conventions_of(parser: Any) -> Conventions:
    """Gives the way in which a dataparser reads, splits and places a capture."""
    if is_standard(parser):
        return Conventions(split=partial(_split, parser), transform=partial(_transform, parser))
    return Conventions(partial(_run_parser, parser), listed_split, lambda _: np.eye(4))


def _split(parser: Any, listing: Listing) -> Split:
    """Splits the frames as a dataparser's `eval_mode` says. The capture's own lists win over any mode but `all`."""
    paths, mode = [frame.path for frame in listing.frames], getattr(parser, "eval_mode", "fraction")
    if mode == "all":
        return {name: list(range(len(paths))) for name in ("train", "val", "test")}
    if listing.splits:
        return listed_split(listing)
    if mode == "filename":
        held_out = dataparsers_utils.get_train_eval_split_filename(paths)[1]
    elif mode == "interval":
        require_within(parser, 1, math.inf, "eval_interval")
        held_out = dataparsers_utils.get_train_eval_split_interval(paths, parser.eval_interval)[1]
    else:
        fraction = min(parser.train_split_fraction, 1 - 1.001 / len(paths))  # At least one photo is held out.
        held_out = dataparsers_utils.get_train_eval_split_fraction(paths, max(0, fraction))[1]
    return holding_out(held_out.tolist(), len(paths))


def _transform(parser: StandardParser, listing: Listing) -> Transform:
    """Orients, centres and scales the cameras as a dataparser's settings say."""
    method: Any = listing.orientation or parser.orientation_method

    def orient(poses: Poses) -> Transform:
        rigid = auto_orient_and_center_poses(torch.tensor(poses).float(), method, parser.center_method)[1]
        return np.vstack([rigid.double().numpy(), (0, 0, 0, 1)])

    transform = normalising_transform(listing, orient, parser.center_method != "none", parser.auto_scale_poses)
    return np.diag([*[parser.scale_factor] * 3, 1]) @ transform


def _run_parser(config: Any, path: Path, _: LoadOptions) -> Listing:
    """Runs a dataparser, and lists the frames of all its splits, in its order and its coordinates."""
    config = copy(config)
    config.data = path
    if hasattr(config, "load_3D_points"):
        config.load_3D_points = True
    parser = config.setup()
    outputs = {"train": (train := parser.get_dataparser_outputs("train"))}
    for name in "val", "test":
        with suppress(FileNotFoundError):  # Some data sets come with only one of the two.
            outputs[name] = parser.get_dataparser_outputs(name)
    splits = {name: _frames(own) for name, own in outputs.items()}
    rigid = train.dataparser_transform.double().numpy()[:3]
    return Listing(
        path if path.is_dir() else path.parent,
        list({frame.path: frame for own in splits.values() for frame in own}.values()),
        partial(_points, train),
        {name: {frame.path for frame in own} for name, own in splits.items()},
        applied_transform=rigid,
        applied_scale=float(train.dataparser_scale),
        axes=np.vstack([float(train.dataparser_scale) * rigid, (0, 0, 0, 1)]),
        sized=True,
    )


def _frames(outputs: DataparserOutputs) -> list[Frame]:
    if not outputs.cameras.shape:  # instant-ngp-data drops an axis of its poses.
        raise UserError("This dataparser breaks the pose of a split of one photo. Hold out more, or do not name it.")
    paths = outputs.image_filenames
    none = [None] * len(paths)
    masks, depths = outputs.mask_filenames or none, outputs.metadata.get("depth_filenames") or none
    columns = paths, from_nerfstudio(outputs.cameras), lenses_of(outputs.cameras), masks, depths
    return [Frame(*row) for row in zip(*columns, strict=True)]


def _points(outputs: DataparserOutputs) -> Cloud:
    points = outputs.metadata.get("points3D_xyz", torch.zeros(0, 3)).reshape(-1, 3).double().numpy()
    colours = outputs.metadata.get("points3D_rgb", torch.zeros(0, 3)).byte().numpy()
    return points, colours if len(colours) == len(points) else np.full(points.shape, GREY, np.uint8)
