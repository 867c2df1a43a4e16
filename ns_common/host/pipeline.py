"""The pipeline: it joins a run's captures to its model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig
from torch import Tensor

from ns_common.errors import UserError, reported
from ns_common.host.datamanager import CaptureDataManager, CaptureDataManagerConfig
from ns_common.host.model import EngineModel, EngineModelConfig
from ns_common.host.run import scoring
from ns_common.training import Plan, State


@dataclass
class CapturePipelineConfig(VanillaPipelineConfig):
    """The capture and the model."""

    _target: type = field(default_factory=lambda: CapturePipeline)
    datamanager: CaptureDataManagerConfig = field(default_factory=CaptureDataManagerConfig)
    model: EngineModelConfig = field(default_factory=EngineModelConfig)


class CapturePipeline(VanillaPipeline):
    """A datamanager and a model. It is of no use until `open` has given the model its engine."""

    datamanager: CaptureDataManager
    model: EngineModel

    @reported()
    def __init__(self, config: CapturePipelineConfig, device: str, **kwargs: Any) -> None:
        config.datamanager.background = config.model.background
        if torch.device(device).type == "cuda":
            config.model.check_gpu()
        kwargs["world_size"] = 1  # The engines share their own gradients.
        super().__init__(config, device, **kwargs)

    def open(self, plan: Plan, state: State | None) -> None:
        """Starts the model's engine, or resumes it from `state`. It gets the training photos and no others."""
        capture = self.model.viewer_setup.capture = self.datamanager.train_dataset.capture
        self.model.open(capture, plan, state, self.datamanager.captures.training)

    @reported()
    def load_pipeline(self, loaded_state: State, step: int) -> None:
        """Opens a stored run. nerfstudio has read its checkpoint, which `RunConfig.get_checkpoint_dir` checked."""
        if loaded_state["engine"] != self.model.ENGINE:
            raise UserError(f"This checkpoint is for {loaded_state['engine']}, not for {self.model.ENGINE}.")
        self.open(Plan(loaded_state["state"]["steps_done"]), loaded_state["state"])

    @reported()
    def get_eval_image_metrics_and_images(self, step: int) -> tuple[dict[str, float], dict[str, Tensor]]:
        """Scores one held-out photo for the loggers, and gives it beside its render."""
        held_out = self.datamanager.eval_dataset.capture
        count = len(held_out.cameras)
        first = Plan(0).view(step, count)
        view = next(
            scoring.score(self.model, held_out.subset((first + offset) % count for offset in range(count))), None
        )
        if view is None:
            raise UserError("Every held-out photo is masked all over, so none can be scored.")
        pair = scoring.side_by_side(view).permute(1, 2, 0)
        return scoring.nerfstudio_scores(view) | {"num_rays": view.image[0].numel()}, {"img": pair}

    @reported()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False, with_lpips: bool = True
    ) -> dict[str, float]:
        """Scores every held-out photo, for `ns-eval` and the loggers."""
        return scoring.mean_scores(self.model, self.datamanager, output_path, get_std, with_lpips)
