"""The datamanager: it offers a capture to nerfstudio as two datasets. The engines do their own sampling."""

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

from ns_common.capture.photo_cache import PhotoCache
from ns_common.errors import require_within
from ns_common.host.data.captures import Captures
from ns_common.host.data.dataset import CaptureDataset
from ns_common.host.run.config_file import declare_stored_keys
from ns_common.layouts import LoadOptions
from ns_common.layouts.loading import PHOTO_MEMORY
from ns_common.limits import DEFAULT_SIDE
from ns_common.rendering import BLACK, Colour

_GIGABYTE = 1e9
"""In bytes. It is the unit of the flag `photo-memory`."""


@dataclass
class CaptureDataManagerConfig(FullImageDatamanagerConfig):
    """Where the capture is, and how to read it."""

    _target: type = field(default_factory=lambda: CaptureDataManager)
    dataparser: AnnotatedDataParserUnion = field(
        default_factory=lambda: NerfstudioDataParserConfig(eval_mode="interval", load_3D_points=True)
    )
    max_photo_side: int = DEFAULT_SIDE
    """Photos with a longer side are shrunk to this as they are read."""
    photo_memory: float = PHOTO_MEMORY / _GIGABYTE
    """The gigabytes of decoded photos to keep. The rest are read again when needed."""
    held_out_captures: tuple[str, ...] = ()
    """If --data holds many captures, the folders in it to score and never train on. By default every 8th, up to 8."""
    background: Suppress[Colour] = BLACK
    """What photos with alpha are shown on. The pipeline sets it to the model's."""
    stored_run: Suppress[Any] = None
    """The `StoredRun` that is being opened or resumed, if there is one. It is never written to config.yml."""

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


declare_stored_keys(CaptureDataManagerConfig, "max_photo_side photo_memory held_out_captures background")


class CaptureDataManager(DataManager):
    """nerfstudio's view of a run's `captures`.

    Its two datasets are the splits of the only capture or, if there are many, of the first held-out one.
    """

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
        require_within(config, 0, math.inf, "photo_memory")
        self.config, self.device, self.test_mode, self.world_size = config, device, test_mode, world_size
        config.data = config.dataparser.data = config.data or config.dataparser.data
        self.captures = Captures(
            config.data,
            config.dataparser,
            LoadOptions(config.max_photo_side, config.camera_res_scale_factor),
            config.held_out_captures,
            PhotoCache(config.photo_memory * _GIGABYTE),
            config.stored_run,
        )
        self.held_out_split: Literal["val", "test"] = "val" if test_mode == "val" else "test"
        scene_scale = getattr(config.dataparser, "scene_scale", 1.0)
        self.train_dataset = CaptureDataset(self.captures.first, "train", config.background, scene_scale)
        self.eval_dataset = CaptureDataset(self.captures.first, self.held_out_split, config.background, scene_scale)
        self.train_dataparser_outputs = self.train_dataset._dataparser_outputs
        self.includes_time = self.train_dataset.cameras.times is not None
        super().__init__()

    def check(self) -> None:
        """Refuses unreadable photos and misplaced points, which loading does not look for."""
        self.captures.first.check()

    def summary(self) -> str:
        """Describes the data, to finish the line that `ns-train` prints before its first step."""
        captures, training = self.captures, self.train_dataset.capture
        if captures.training:
            return f"{len(captures.training)} captures. Held out: {', '.join(captures.held_out_names)}."
        frames = captures.first.files.frames
        sizes = list(dict.fromkeys((camera.width, camera.height) for camera in captures.first.cameras))
        stored = frames[0].camera.width, frames[0].camera.height
        size = "{}×{}".format(*sizes[0]) + (" and other sizes" if len(sizes) > 1 else "")
        size += " (stored at {}×{})".format(*stored) if stored != sizes[0] else ""
        lenses = " and ".join(sorted({frame.lens.kind for frame in frames}))
        masked = sum(frame.mask is not None for frame in frames)
        return (
            f"{len(training.cameras)} photos of {size} and {len(training.points):,} points; "
            f"{len(self.eval_dataset)} are held out. Lenses: {lenses}."
            + (f" {masked} of the {len(frames)} photos have masks." if masked else "")
        )

    def setup_train(self) -> None:
        """Photos are read on demand."""

    def setup_eval(self) -> None:
        """Photos are read on demand."""

    def get_datapath(self) -> Path:
        return self.config.dataparser.data

    def get_train_rays_per_batch(self) -> int:
        camera = self.train_dataset.capture.cameras[0]
        return camera.width * camera.height
