"""The datamanager: it parses a capture into two datasets. The engines do their own sampling."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from nerfstudio.configs.dataparser_configs import AnnotatedDataParserUnion
from nerfstudio.data.datamanagers.base_datamanager import DataManager
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from tyro.conf import Suppress

from ns_common.errors import require_within
from ns_common.host.dataset import CaptureDataset
from ns_common.host.parsing import open_parser, parse
from ns_common.rendering import BLACK, Colour


@dataclass
class CaptureDataManagerConfig(FullImageDatamanagerConfig):
    """Where the capture is, and how to read it."""

    _target: type = field(default_factory=lambda: CaptureDataManager)
    dataparser: AnnotatedDataParserUnion = field(
        default_factory=lambda: NerfstudioDataParserConfig(eval_mode="interval", load_3D_points=True)
    )
    max_photo_side: int = 1600
    """Photos with a longer side are shrunk to this as they are read."""
    background: Suppress[Colour] = BLACK
    """What photos with alpha are shown on. The pipeline sets it to the model's."""

    # `ns-render dataset` insists on the base class. These settings of it have no meaning here.
    masks_on_gpu: Suppress[bool] = False
    images_on_gpu: Suppress[bool] = False
    eval_num_images_to_sample_from: Suppress[int] = -1
    eval_num_times_to_repeat_images: Suppress[int] = -1
    eval_image_indices: Suppress[tuple[int, ...] | None] = None
    cache_images: Suppress[Literal["cpu", "gpu"]] = "cpu"
    cache_images_type: Suppress[Literal["uint8", "float32"]] = "uint8"
    max_thread_workers: Suppress[int | None] = None
    train_cameras_sampling_strategy: Suppress[Literal["random", "fps"]] = "random"
    train_cameras_sampling_seed: Suppress[int] = 0
    fps_reset_every: Suppress[int] = 0


class CaptureDataManager(DataManager):
    train_dataset: CaptureDataset
    eval_dataset: CaptureDataset

    def __init__(
        self,
        config: CaptureDataManagerConfig,
        device: torch.device | str = "cpu",
        test_mode: str = "val",
        world_size: int = 1,
        **_: Any,
    ) -> None:
        require_within(config, 0.01, math.inf, "camera_res_scale_factor")
        require_within(config, 16, math.inf, "max_photo_side")
        self.config, self.device, self.test_mode, self.world_size = config, device, test_mode, world_size
        config.data = config.dataparser.data = config.data or config.dataparser.data
        self.dataparser = open_parser(config.dataparser)
        self.train_dataparser_outputs = parse(self.dataparser, "train")
        held_out = parse(self.dataparser, "val" if test_mode == "val" else "test")
        self.train_dataset, self.eval_dataset = (
            CaptureDataset(outputs, config.camera_res_scale_factor, config.max_photo_side, config.background)
            for outputs in (self.train_dataparser_outputs, held_out)
        )
        super().__init__()

    def setup_train(self) -> None:
        """Photos are read on demand."""

    def setup_eval(self) -> None:
        """Photos are read on demand."""

    def get_datapath(self) -> Path:
        return self.config.dataparser.data

    def get_train_rays_per_batch(self) -> int:
        camera = self.train_dataset.capture.cameras[0]
        return camera.width * camera.height
