"""Running any of nerfstudio's dataparsers, so that it gives its points and its faults read as messages."""

import json
from copy import copy
from pathlib import Path

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.dataparsers.nerfstudio_dataparser import Nerfstudio, NerfstudioDataParserConfig
from plyfile import PlyData, PlyParseError
from torch import Tensor

from ns_common.errors import UserError

GREY = 128
"""The colour of points that come without one."""


class _TransformsParser(Nerfstudio):
    # Never offer to rewrite the user's transforms.json.
    prompted_user, create_pc = True, False

    def _generate_dataparser_outputs(self, split: str = "train", **_: object) -> DataparserOutputs:
        """The base class opens the first photo to choose a downscaled folder, and fails if that one is missing."""
        path = self.config.data if self.config.data.suffix == ".json" else self.config.data / "transforms.json"
        files = [Path(frame["file_path"]) for frame in json.loads(path.read_bytes())["frames"]]
        present = next((file for file in files if (path.parent / file).is_file()), None)
        if present is not None:
            self._get_fname(present, path.parent)
        elif self.config.downscale_factor is None or not files:
            cause = f"none of its {len(files)} files exists, such as {files[0]}" if files else "it lists none"
            raise UserError(f"{path} has no usable photo: {cause}.")
        return super()._generate_dataparser_outputs(split)

    def _load_3D_points(self, ply_file_path: Path, transform_matrix: Tensor, scale_factor: float) -> dict[str, Tensor]:
        """Without Open3D, which takes seconds to import and reads a broken file as an empty one."""
        try:
            vertices = PlyData.read(ply_file_path)["vertex"].data
        except PlyParseError as error:
            raise UserError(f"Cannot read {ply_file_path}: {error}") from error
        points = np.stack([vertices[axis] for axis in "xyz"], 1)
        colours = np.full(points.shape, GREY)
        if "red" in vertices.dtype.names:
            colours = np.stack([vertices[channel] for channel in ("red", "green", "blue")], 1)
            if colours.dtype.kind == "f" and colours.max(initial=0) <= 1:
                colours = colours * 255
            elif colours.max(initial=0) > 255:
                colours = colours / 257
        matrix = transform_matrix.double().numpy()
        return {
            "points3D_xyz": torch.tensor((points @ matrix[:, :3].T + matrix[:, 3]) * scale_factor).float(),
            "points3D_rgb": torch.tensor(np.rint(colours).astype(np.uint8)),
        }


def open_parser(config: DataParserConfig) -> DataParser:
    if not config.data.exists():
        raise UserError(f"There is no capture at {config.data}: the path does not exist.")
    config = copy(config)
    if hasattr(config, "load_3D_points"):
        config.load_3D_points = True
    if type(config) is not NerfstudioDataParserConfig:
        return config.setup()
    if config.data.suffix != ".json" and not (config.data / "transforms.json").exists():
        raise UserError(
            f"{config.data} has no transforms.json. Name the capture with --data. For another layout, end the "
            "command with its dataparser, such as `colmap --colmap-path sparse/0` or `blender-data`."
        )
    return _TransformsParser(config)


def parse(parser: DataParser, split: str) -> DataparserOutputs:
    try:
        return parser.get_dataparser_outputs(split)
    except KeyError as error:
        raise UserError(f"Cannot read the capture at {parser.config.data}: it has no entry {error}.") from error
    except (OSError, ValueError, LookupError, AssertionError, RuntimeError, ArithmeticError, EOFError) as error:
        raise UserError(f"Cannot read the capture at {parser.config.data}: {error}") from error
