"""The pipeline that nerfstudio's viewer needs for a capture with no run. Quark draws from every one of its photos."""

from pathlib import Path
from typing import Any

from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from ns_common.host.datamanager import CaptureDataManagerConfig
from ns_common.host.pipeline import CapturePipeline, CapturePipelineConfig
from ns_common.layouts.finding import only_capture
from ns_common.native.device import best_device
from ns_common.training import Plan
from quark_ns.plugin.config import QuarkModelConfig
from quark_ns.weights import SHIPPED, load_weights


def capture_pipeline(scene: Path, weights: Path | None, max_photo_side: int) -> CapturePipeline:
    """Builds and opens a pipeline that draws the capture at `scene` with these weights, or the shipped ones."""
    preset = load_weights(weights or SHIPPED).preset
    only_capture(scene)  # The datamanager would take a folder of several for data to train across.
    parser = NerfstudioDataParserConfig(eval_mode="all")
    data = CaptureDataManagerConfig(data=scene, dataparser=parser, max_photo_side=max_photo_side)
    model = QuarkModelConfig(
        preset_name=preset.name, matching_prior=bool(preset.prior), weights=str((weights or SHIPPED).absolute())
    )
    pipeline: Any = CapturePipelineConfig(datamanager=data, model=model).setup(device=best_device(), test_mode="test")
    pipeline.datamanager.check()
    pipeline.open(Plan(0), None)
    return pipeline.eval()
