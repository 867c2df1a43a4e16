"""The paper's ablations at quark-ldm's size: short, equal runs from no weights, scored on scenes they never saw."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro

from benchmarks.figures import report
from ns_common.capture import Capture
from ns_common.host.datamanager import CaptureDataManagerConfig
from ns_common.image.metrics import psnr
from ns_common.procedural.endless import random_capture
from ns_common.rendering import BLACK
from ns_common.training import Plan
from quark_ns.data.datasets import ManyScenes
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.training.recipe import Recipe
from quark_ns.training.training import QuarkTraining

_SMALL = PRESETS["small"]
VARIANTS = {
    "whole": _SMALL,
    "no-render-and-refine": replace(_SMALL, renders=False),
    "no-attention": replace(_SMALL, attends=False),
    "no-collapse": replace(_SMALL, steps=tuple(replace(step, layers=_SMALL.steps[0].layers) for step in _SMALL.steps)),
}
_GENERATED_SCENES = 8


def main(data: Path, steps: int = 250, variants: tuple[str, ...] = tuple(VARIANTS), seed: int = 0) -> None:
    """
    Args:
        data: A folder of captures. The first is held out, and each of its photos is drawn from the others.
        steps: The length of each run.
        variants: The networks to train.
        seed: Of the first weights. Every run sees the same crops.
    """
    captures = CaptureDataManagerConfig(data=data).setup()
    held_out, recipe, plan = captures.train_dataset.capture, Recipe(learning_rate=2e-3), Plan(steps)
    rng = np.random.default_rng(1)
    generated = [random_capture(rng, held_out.photos[:8], 12, 480, 352)[0] for _ in range(_GENERATED_SCENES)]
    for name in variants:
        torch.manual_seed(seed)
        network = Quark(VARIANTS[name])
        scenes = ManyScenes(captures.others, network.preset, recipe, plan, torch.device("cpu"))
        training = QuarkTraining(network, scenes, recipe, plan)
        while training.steps_done < steps:
            training.step()
        report(f"{name}, held-out capture", _score(network, held_out, range(len(held_out.cameras))), "dB")
        report(f"{name}, generated", float(np.mean([_score(network, one, range(3, 9, 3)) for one in generated])), "dB")


def _score(network: Quark, capture: Capture, views: range) -> float:
    synthesizer = Synthesizer(network, Scene(capture, network.preset))
    drawn = ((synthesizer.render(capture.cameras[view], without=view).colour, capture.photos[view]) for view in views)
    return float(np.mean([psnr(image.clamp(0, 1), photo.over(BLACK)) for image, photo in drawn]))


if __name__ == "__main__":
    tyro.cli(main)
