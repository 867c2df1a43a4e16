"""The datamanager: it parses a capture into two datasets. The engines do their own sampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch
from nerfstudio.configs.dataparser_configs import AnnotatedDataParserUnion
from nerfstudio.data.datamanagers.base_datamanager import DataManager
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from tyro.conf import Suppress

from ns_common.capture import Capture
from ns_common.capture.checks import check_points
from ns_common.capture.photo_cache import PhotoCache
from ns_common.errors import require_within
from ns_common.host.dataset import CaptureDataset
from ns_common.host.parsing import parse
from ns_common.layouts.finding import split_captures
from ns_common.lazy import LazySequence
from ns_common.limits import DEFAULT_SIDE
from ns_common.rendering import BLACK, Colour

_PARSED_CAPTURES = 64


@dataclass
class CaptureDataManagerConfig(FullImageDatamanagerConfig):
    """Where the capture is, and how to read it."""

    _target: type = field(default_factory=lambda: CaptureDataManager)
    dataparser: AnnotatedDataParserUnion = field(
        default_factory=lambda: NerfstudioDataParserConfig(eval_mode="interval", load_3D_points=True)
    )
    max_photo_side: int = DEFAULT_SIDE
    """Photos with a longer side are shrunk to this as they are read."""
    photo_memory: float = 3.0
    """The gigabytes of decoded photos to keep. The rest are read again when needed."""
    held_out_captures: tuple[str, ...] = ()
    """If --data holds many captures, the folders in it to score and never train on. By default every 8th, up to 8."""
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
        require_within(config, 0, math.inf, "photo_memory")
        self.config, self.device, self.test_mode, self.world_size = config, device, test_mode, world_size
        config.data = config.dataparser.data = config.data or config.dataparser.data
        self._photos = PhotoCache(config.photo_memory * 1e9)

        training, self.scored = split_captures(config.data, config.dataparser, config.held_out_captures)
        parsed = lru_cache(_PARSED_CAPTURES)(lambda index: self.datasets(training[index])[0].capture)
        self.others: Sequence[Capture] = LazySequence(len(training), parsed)
        """The captures to train on, if there are many. The datasets are then those of the first that is held out."""
        self.train_dataset, self.eval_dataset = self.datasets(self.scored[0])
        self.train_dataparser_outputs = self.train_dataset._dataparser_outputs
        self.includes_time = self.train_dataset.cameras.times is not None
        super().__init__()

    def datasets(self, path: Path) -> tuple[CaptureDataset, CaptureDataset]:
        """A capture's training photos, and its held-out ones."""
        config = self.config
        train, held_out = (
            CaptureDataset(
                outputs, config.camera_res_scale_factor, config.max_photo_side, config.background, self._photos
            )
            for outputs in parse(
                config.dataparser, path, "val" if self.test_mode == "val" else "test", config.max_photo_side
            )
        )
        return train, held_out

    def check(self) -> None:
        """Finds, before training, the faults that parsing does not."""
        self.train_dataset.check_photos()
        self.eval_dataset.check_photos()
        check_points(self.train_dataset.capture, self.scored[0])

    def summary(self) -> str:
        if self.others:
            return f"{len(self.others)} captures. Held out: {', '.join(map(str, self.scored))}."
        dataset, capture = self.train_dataset, self.train_dataset.capture
        sizes = list(dict.fromkeys((camera.width, camera.height) for camera in capture.cameras))
        size = "{}×{}".format(*sizes[0]) + (" and other sizes" if len(sizes) > 1 else "")
        size += " (stored at {}×{})".format(*dataset.stored_size) if dataset.stored_size != sizes[0] else ""
        lenses = " and ".join(sorted({lens.kind for lens in dataset.lenses}))
        return (
            f"{len(dataset)} photos of {size} and {len(capture.points):,} points; "
            f"{len(self.eval_dataset)} are held out. Lenses: {lenses}."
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
