"""The pipeline: it joins a capture to a model, and scores the held-out photos."""

import time
from collections.abc import Iterator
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

from ns_common.capture import Capture
from ns_common.errors import UserError, reported
from ns_common.host.datamanager import CaptureDataManager, CaptureDataManagerConfig
from ns_common.host.model import EngineModel, EngineModelConfig
from ns_common.image.metrics import Image, PixelMask, psnr, ssim
from ns_common.image.perceptual import load_lpips
from ns_common.training import Plan, State, checkpoint

_GLANCED = 2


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
        kwargs["world_size"] = 1  # The engines share their own gradients.
        super().__init__(config, device, **kwargs)

    def check_capture(self, state: State) -> None:
        if "poses" in state and not self.datamanager.train_dataset.capture.has_poses(state["poses"]):
            data = self.datamanager.config.data
            raise UserError(f"This run is of another capture than {data}, or of another split of it.")

    def open(self, plan: Plan, state: State | None) -> None:
        """The model gets the training photos and no others."""
        capture = self.model.viewer_setup.capture = self.datamanager.train_dataset.capture
        self.model.open(capture, plan, state, self.datamanager.others)

    @reported()
    def load_pipeline(self, loaded_state: State, step: int) -> None:
        state = checkpoint.unwrap(loaded_state, self.model.ENGINE)
        self.open(Plan(state["steps_done"]), state)

    @torch.no_grad()
    def score(self, held_out: Capture, index: int, with_lpips: bool = True) -> tuple[dict[str, float], Tensor]:
        """One held-out photo's metrics, and the photo beside its rendering. `fps` times the drawing alone."""
        background = self.model.config.background
        camera, photo = held_out.cameras[index], held_out.photos[index].to(self.device)
        start = time.perf_counter()
        image = self.model.draw(camera, background).colour.clamp(0, 1)
        if image.is_cuda:
            torch.cuda.synchronize()
        fps = 1 / (time.perf_counter() - start)
        target = photo.over(background)
        measures = {"psnr": psnr, "ssim": ssim, "lpips": load_lpips(self.device) if with_lpips else None}
        images = {"": image}
        if self.model.config.color_corrected_metrics:
            images["cc_"] = _colour_corrected(image, target, photo.mask)
        metrics = {
            prefix + name: float(measure(one, target, photo.mask))
            for prefix, one in images.items()
            for name, measure in measures.items()
            if measure
        }
        return metrics | {"fps": fps, "num_rays_per_sec": fps * camera.width * camera.height}, torch.cat(
            [target, image], 2
        )

    def glance(self) -> float:
        """The PSNR of a few held-out photos."""
        held_out = self.datamanager.eval_dataset.capture
        views = range(0, len(held_out.cameras), -(-len(held_out.cameras) // _GLANCED))
        return float(np.mean([self.score(held_out, view, with_lpips=False)[0]["psnr"] for view in views]))

    def get_eval_image_metrics_and_images(self, step: int) -> tuple[dict[str, float], dict[str, Tensor]]:
        held_out = self.datamanager.eval_dataset.capture
        metrics, pair = self.score(held_out, Plan(0).view(step, len(held_out.cameras)))
        return metrics | {"num_rays": pair[0].numel() / 2}, {"img": pair.permute(1, 2, 0)}

    @reported()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False, with_lpips: bool = True
    ) -> dict[str, float]:
        """Each held-out capture counts alike, however many photos it has."""
        scenes: list[list[dict[str, float]]] = []
        for held_out in self._held_out():
            self.score(held_out, 0, with_lpips=False)  # The first frame loads the kernels.
            scenes.append([])
            for index in track(
                range(len(held_out.cameras)), "Scoring the held-out photos", console=CONSOLE, transient=True
            ):
                metrics, pair = self.score(held_out, index, with_lpips)
                if output_path is not None:
                    save_image(pair, output_path / f"eval_img_{sum(map(len, scenes)):04d}.png")
                scenes[-1].append(metrics)
        averages = {}
        for name in scenes[0][0]:
            values = [[row[name] for row in rows] for rows in scenes]
            averages[name] = float(np.mean([np.mean(own) for own in values]))
            if get_std:
                every = np.concatenate(values)
                averages[f"{name}_std"] = float(np.std(every, ddof=min(1, len(every) - 1)))
        return averages

    def _held_out(self) -> Iterator[Capture]:
        """The held-out photos of each scored capture, while the model draws from that capture's others."""
        data = self.datamanager
        yield data.eval_dataset.capture
        for path in data.scored[1:]:
            sources, held_out = data.datasets(path)
            self.model.show(sources.capture)
            yield held_out.capture
            self.model.show(data.train_dataset.capture)


def _colour_corrected(image: Image, target: Image, mask: PixelMask) -> Image:
    """As splatfacto does it, by a quadratic fit, here to the pixels that count."""
    from nerfstudio.model_components.lib_bilagrid import color_correct

    result, counted = image.cpu().clone(), slice(None) if mask is None else mask.cpu()
    pixels = result.permute(1, 2, 0)
    pixels[counted] = color_correct(pixels[counted], target.cpu().permute(1, 2, 0)[counted])
    return result.to(image.device)
