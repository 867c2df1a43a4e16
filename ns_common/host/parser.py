"""The default dataparser. It finds the layout, and places and splits the capture as nerfstudio's own parsers do."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.camera_utils import auto_orient_and_center_poses
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import MAX_AUTO_RESOLUTION, NerfstudioDataParserConfig
from nerfstudio.data.scene_box import SceneBox
from nerfstudio.data.utils import dataparsers_utils as splitting

from ns_common.camera import FLIP_Y_Z, centres
from ns_common.errors import UserError, require_within
from ns_common.host.cameras import check_camera, to_nerfstudio
from ns_common.layouts.finding import colmap_model
from ns_common.layouts.readers.colmap import read_colmap
from ns_common.layouts.readers.listing import Listing, each_once
from ns_common.layouts.readers.sizes import downscaled, fitted
from ns_common.layouts.readers.transforms_json import read_blender, read_transforms


class LayoutParser(DataParser):
    """It takes the settings of `nerfstudio-data` or of `colmap`. It never prompts, and never writes."""

    config: NerfstudioDataParserConfig | ColmapDataParserConfig

    def __init__(self, config: NerfstudioDataParserConfig | ColmapDataParserConfig, side: int) -> None:
        super().__init__(config)
        require_within(
            config, 1, np.inf, "eval_interval", *["downscale_factor"] * (config.downscale_factor is not None)
        )
        self._listing = _read(config)
        self._listed = each_once(self._listing.frames)
        if not self._listed:
            raise UserError(f"{config.data} has no usable photo: it lists none.")
        for frame in self._listed:
            check_camera(frame.camera, frame.lens, frame.path)
        frames, factor = downscaled(
            self._listed, self._listing.folder, max(side, MAX_AUTO_RESOLUTION), config.downscale_factor
        )
        if not any(frame.path.is_file() for frame in frames):
            raise UserError(
                f"{config.data} has no usable photo: none of its {len(frames)} files exists, such as {frames[0].path}."
            )
        self._frames, self._shrink = fitted(frames, factor), min(1.0, factor / (config.downscale_factor or factor))

    def _generate_dataparser_outputs(self, split: str = "train", **_: object) -> DataparserOutputs:
        turn, scale = self._placement
        chosen = [self._frames[index] for index in self._indices(split)]
        if not chosen:
            raise UserError(f"{self.config.data} has no photo to {'train on' if split == 'train' else 'hold out'}.")
        times = [frame.camera.time for frame in self._frames if frame.camera.time is not None]
        # The viewer's slider, and camera paths, run from 0 to 1.
        first, last = (0, 1) if not times or 0 <= min(times) <= max(times) <= 1 else (min(times), max(times))

        cameras = []
        for frame in chosen:
            pose, time = turn @ frame.camera.pose, frame.camera.time
            pose[:3, :3] /= np.linalg.norm(pose[:3, :3], axis=0)  # Rescaling a world often scales whole matrices.
            pose[:3, 3] *= scale
            if times and time is None:
                raise UserError(f"The frame of {frame.path} has no time, though others have one.")
            cameras.append(
                replace(frame.camera, pose=pose, time=None if time is None else (time - first) / (last - first or 1))
            )

        masks: list[Any] = [frame.mask for frame in chosen]  # None for a frame that has none.
        depths = [frame.depth for frame in chosen]
        metadata = {
            "lenses": [frame.lens for frame in chosen],
            "shrink": self._shrink,
            "placement": np.diag([scale, scale, scale, 1]) @ turn @ self._listing.axes,
            "depth_filenames": depths if any(depths) else None,
            "depth_unit_scale_factor": self.config.depth_unit_scale_factor,
        }
        if split == "train":
            points, colours = self._listing.points()
            metadata["points3D_xyz"] = torch.tensor((points @ turn[:3, :3].T + turn[:3, 3]) * scale).float()
            metadata["points3D_rgb"] = torch.tensor(colours)
        return DataparserOutputs(
            [frame.path for frame in chosen],
            to_nerfstudio(cameras),
            scene_box=SceneBox(self.config.scene_scale * torch.tensor([[-1.0] * 3, [1.0] * 3])),
            mask_filenames=masks if any(masks) else None,
            metadata=metadata,
            dataparser_transform=torch.tensor(
                turn[:3] @ np.vstack([self._listing.applied_transform, (0, 0, 0, 1)])
            ).float(),
            dataparser_scale=scale * self._listing.applied_scale,
        )

    @cached_property
    def _placement(self) -> tuple[np.ndarray, float]:
        """The rigid move, and then the scale, into nerfstudio's frame. It is centred before it is rounded."""
        config, cameras = self.config, [frame.camera for frame in self._frames]
        origin = centres(cameras).mean(0) * (config.center_method != "none")
        poses = np.stack([camera.pose @ FLIP_Y_Z for camera in cameras])
        poses[:, :3, :3] /= np.linalg.norm(poses[:, :3, :3], axis=1, keepdims=True)
        poses[:, :3, 3] -= origin
        method: Any = self._listing.orientation or config.orientation_method
        turn = np.eye(4)
        found = (
            auto_orient_and_center_poses(torch.tensor(poses).float(), method, config.center_method)[1].double().numpy()
        )
        if np.isfinite(found).all():  # Cameras that lean every way have no mean up.
            turn[:3] = found
        turn[:3, 3] -= turn[:3, :3] @ origin
        reach = np.abs(centres(cameras) @ turn[:3, :3].T + turn[:3, 3]).max()
        scaled = config.auto_scale_poses and reach > 1e-12 * np.abs(origin).max()
        return turn, config.scale_factor / float(reach if scaled else 1)

    def _indices(self, split: str) -> list[int]:
        """Missing photos keep their places, so losing a file never moves another across the split."""
        config, splits, paths = self.config, self._listing.splits, [frame.path for frame in self._listed]
        if config.eval_mode == "all":
            train, held_out = splitting.get_train_eval_split_all(paths)
        elif splits:
            others = splits.get("val", set()) | splits.get("test", set())
            taken = splits.get("train", set(paths) - others)
            wanted = taken if split == "train" else splits.get(split) or others or set(paths) - taken
            return [index for index, path in enumerate(paths) if path in wanted]
        elif config.eval_mode == "filename":
            train, held_out = splitting.get_train_eval_split_filename(paths)
        elif config.eval_mode == "interval":
            train, held_out = splitting.get_train_eval_split_interval(paths, config.eval_interval)
        else:
            fraction = min(config.train_split_fraction, 1 - 1.001 / len(paths))  # At least one is held out.
            train, held_out = splitting.get_train_eval_split_fraction(paths, max(0, fraction))
        return list(train if split == "train" else held_out)


def _read(config: NerfstudioDataParserConfig | ColmapDataParserConfig) -> Listing:
    data = config.data
    if isinstance(config, NerfstudioDataParserConfig):
        if data.is_file():
            return read_transforms(data)
        if (data / "transforms.json").is_file():
            return read_transforms(data / "transforms.json")
        if (data / "transforms_train.json").is_file():
            return read_blender(data)
        config = ColmapDataParserConfig()
    model = colmap_model(data, config.colmap_path)
    if model is None:
        raise UserError(
            f"{data} has no transforms.json, transforms_train.json or COLMAP model. Name the capture with --data. "
            "For another layout, end the command with its dataparser."
        )
    return read_colmap(
        data,
        model,
        config.images_path,
        config.masks_path,
        config.depths_path,
        config.assume_colmap_world_coordinate_convention,
    )
