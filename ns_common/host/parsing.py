"""Running any of nerfstudio's dataparsers, so that it gives its points and its faults read as messages."""

import json
import tempfile
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import Nerfstudio, NerfstudioDataParserConfig
from plyfile import PlyData, PlyParseError
from torch import Tensor

from ns_common.errors import UserError

GREY = 128
"""The colour of points that come without one."""


class _TransformsParser(Nerfstudio):
    """nerfstudio's parser, run on a clean copy of transforms.json. So it never offers to rewrite the user's."""

    def __init__(self, config: NerfstudioDataParserConfig) -> None:
        super().__init__(config)
        self._path = config.data if config.data.suffix == ".json" else config.data / "transforms.json"
        if not self._path.exists():
            raise UserError(
                f"{config.data} has no transforms.json. Name the capture with --data. For another layout, end the "
                "command with its dataparser, such as `colmap --colmap-path sparse/0` or `blender-data`."
            )

    def _generate_dataparser_outputs(self, split: str = "train", **_: object) -> DataparserOutputs:
        meta, folder = json.loads(self._path.read_bytes()), self._path.parent
        if "ply_file_path" in meta:
            meta["ply_file_path"] = str(folder.absolute() / _portable(meta["ply_file_path"]))
        if (folder / "colmap/sparse/0").exists():  # What nerfstudio assumes of a capture that doesn't say.
            meta.setdefault("applied_transform", [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]])

        # The first photo that is looked up chooses the downscaled folder, so it must be one that exists.
        files = [_portable(frame["file_path"]) for frame in meta["frames"]]
        if present := next((file for file in files if (folder / file).is_file()), None):
            self._get_fname(present, folder)
        elif self.config.downscale_factor is None or not files:
            cause = f"none of its {len(files)} files exists, such as {files[0]}" if files else "it lists none"
            raise UserError(f"{self._path} has no usable photo: {cause}.")

        given = self.config
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "transforms.json").write_text(json.dumps(meta))
            self.config = replace(given, data=Path(scratch))
            try:
                return super()._generate_dataparser_outputs(split)
            finally:
                self.config = given

    def _get_fname(self, filepath: Path, data_dir: Path, downsample_folder_prefix: str = "images_") -> Path:
        return super()._get_fname(_portable(filepath), self._path.parent, downsample_folder_prefix)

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
    if isinstance(config, ColmapDataParserConfig) and not any(config.data.glob(f"{config.images_path}_*")):
        config.downscale_factor = config.downscale_factor or 1  # Or it would ask to write smaller photos there.
    return _TransformsParser(config) if type(config) is NerfstudioDataParserConfig else config.setup()


def parse(parser: DataParser, split: str) -> DataparserOutputs:
    try:
        return parser.get_dataparser_outputs(split)
    except json.JSONDecodeError as error:
        raise UserError(f"Cannot read the capture at {parser.config.data}: its JSON is not valid. {error}") from error
    except KeyError as error:
        raise UserError(f"Cannot read the capture at {parser.config.data}: it has no entry {error}.") from error
    except (
        OSError,
        ValueError,
        TypeError,
        LookupError,
        AssertionError,
        RuntimeError,
        ArithmeticError,
        EOFError,
    ) as error:
        raise UserError(f"Cannot read the capture at {parser.config.data}: {error}") from error


def _portable(path: str | Path) -> Path:
    return Path(str(path).replace("\\", "/"))
