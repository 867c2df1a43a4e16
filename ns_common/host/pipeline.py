"""The pipeline: it joins a capture to a model, and scores the held-out photos."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig
from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import track
from torch import Tensor
from torchvision.utils import save_image

from ns_common.errors import reported
from ns_common.host import checkpoint
from ns_common.host.datamanager import CaptureDataManager, CaptureDataManagerConfig
from ns_common.host.model import EngineModel, EngineModelConfig
from ns_common.metrics import psnr, ssim
from ns_common.perceptual import load_lpips
from ns_common.training import Plan, State


@dataclass
class CapturePipelineConfig(VanillaPipelineConfig):
    """The capture and the model."""

    _target: type = field(default_factory=lambda: CapturePipeline)
    datamanager: CaptureDataManagerConfig = field(default_factory=CaptureDataManagerConfig)
    model: EngineModelConfig = field(default_factory=EngineModelConfig)


class CapturePipeline(VanillaPipeline):
    datamanager: CaptureDataManager
    model: EngineModel

    @reported()
    def __init__(self, config: CapturePipelineConfig, device: str, **kwargs: Any) -> None:
        config.datamanager.background = config.model.background
        if torch.device(device).type == "cuda":
            config.model.check_gpu()
        super().__init__(config, device, **kwargs)

    def open(self, plan: Plan, state: State | None) -> None:
        """The model gets the training photos and no others."""
        capture = self.model.viewer_setup.capture = self.datamanager.train_dataset.capture
        self.model.open(capture, plan, state)

    @reported()
    def load_pipeline(self, loaded_state: State, step: int) -> None:
        state = checkpoint.unwrap(loaded_state, self.model.ENGINE)
        self.open(Plan(state["steps_done"]), state)

    @torch.no_grad()
    def score(self, index: int, with_lpips: bool = True) -> tuple[dict[str, float], Tensor]:
        """One held-out photo's metrics, and the photo beside its rendering. `fps` times the drawing alone."""
        held_out, background = self.datamanager.eval_dataset.capture, self.model.config.background
        camera, photo = held_out.cameras[index], held_out.photos[index].to(self.device)
        start = time.perf_counter()
        image = self.model.draw(camera, background).colour.clamp(0, 1)
        if image.is_cuda:
            torch.cuda.synchronize()
        fps = 1 / (time.perf_counter() - start)
        target = photo.over(background)
        measures = {"psnr": psnr, "ssim": ssim, "lpips": load_lpips(self.device) if with_lpips else None}
        metrics = {name: float(measure(image, target, photo.mask)) for name, measure in measures.items() if measure}
        return metrics | {"fps": fps, "num_rays_per_sec": fps * camera.width * camera.height}, torch.cat(
            [target, image], 2
        )

    def get_eval_image_metrics_and_images(self, step: int) -> tuple[dict[str, float], dict[str, Tensor]]:
        metrics, pair = self.score(Plan(0).view(step, len(self.datamanager.eval_dataset)))
        return metrics | {"num_rays": pair[0].numel() / 2}, {"img": pair.permute(1, 2, 0)}

    @reported()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False, with_lpips: bool = True
    ) -> dict[str, float]:
        views = range(len(self.datamanager.eval_dataset))
        self.score(0, with_lpips=False)  # The first frame loads the kernels.
        rows = []
        for index in track(views, "Scoring the held-out photos", console=CONSOLE, transient=True):
            metrics, pair = self.score(index, with_lpips)
            rows.append(metrics)
            if output_path is not None:
                save_image(pair, output_path / f"eval_img_{index:04d}.png")
        averages = {}
        for name in rows[0]:
            values = [row[name] for row in rows]
            averages[name] = float(np.mean(values))
            if get_std:
                averages[f"{name}_std"] = float(np.std(values, ddof=min(1, len(values) - 1)))
        return averages
