"""The quality of quark-ldm's pictures."""

import tempfile
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import mean

import numpy as np
import torch

from benchmarks.figures import report
from ns_common.camera import Camera, centres
from ns_common.camera_paths import tour
from ns_common.capture import Capture
from ns_common.host.datamanager import CaptureDataManagerConfig
from ns_common.image.evaluation import mean_psnr
from ns_common.procedural.endless import random_capture
from ns_common.rendering import Colour, Rendering
from ns_common.training import Plan
from quark_ns.cuda.structs import MAX_VIEWS
from quark_ns.data.datasets import MultiSceneDataset
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.training.recipe import STEPS, Recipe
from quark_ns.training.training import QuarkTraining
from tests.support.commands import evaluate, read_split, train

_PLANE_SWEEP_PSNR = {
    "llff_fern": 21.55,
    "llff_horns": 25.11,
    "strecha_fountain": 21.78,
    "strecha_herzjesu": 20.32,
    "mip360_garden": 22.76,
    "tandt_train": 19.63,
    "db_drjohnson": 20.77,
}
"""The PSNR of a plain 64-plane sweep over the 8 nearest photos, by the name of the capture's folder."""
_SMALL = PRESETS["small"]
_ABLATIONS = {
    "whole": _SMALL,
    "no-render-and-refine": replace(_SMALL, renders=False),
    "no-attention": replace(_SMALL, attends=False),
    "no-collapse": replace(_SMALL, steps=tuple(replace(step, layers=_SMALL.steps[0].layers) for step in _SMALL.steps)),
}
"""The paper's ablations, of quark-ldm's network."""
_GENERATED_SCENES = 8
"""The generated scenes on which each ablation is scored."""
_PHOTOS_PASSED = 5
"""The photos that the path for flicker passes. With few, it is slow, so that its own motion hides little."""
_PATH_FRAMES = 150
"""The frames of that path."""


def quark_unseen(data: list[Path], fine_tune: bool = True, steps: int = STEPS) -> None:
    """Quark's scores on captures that it never saw: as shipped, as the untrained prior, and fine-tuned.

    Args:
        data: Captures.
        fine_tune: Also fine-tune on each, which takes most of the time.
        steps: The length of each fine-tuning run.
    """
    variants = {"shipped": (0, "shipped"), "prior": (0, "none")} | ({"tuned": (steps, "shipped")} if fine_tune else {})
    psnr: dict[str, list[float]] = {name: [] for name in variants}
    for capture in data:
        for name, (length, weights) in variants.items():
            with tempfile.TemporaryDirectory() as scratch:
                config, run = train("quark-ldm", capture, Path(scratch), length, "--pipeline.model.weights", weights)
                scores = evaluate(config)
            psnr[name].append(scores["psnr"])
            report(
                f"{capture.name}, {name}",
                scores["psnr"],
                "dB",
                _PLANE_SWEEP_PSNR.get(capture.name) if name == "shipped" else None,
            )
            for measure in "ssim", "lpips":
                report(f"{capture.name}, {name}, {measure}", scores[measure], "")
            if length:
                report(f"{capture.name}, ns-train", run.seconds / 60, "min", at_most=10)

    shipped = mean(psnr["shipped"])
    if all(capture.name in _PLANE_SWEEP_PSNR for capture in data):
        report("over the sweep", shipped - mean(_PLANE_SWEEP_PSNR[capture.name] for capture in data), "dB", at_least=3)
    report("over the prior alone", shipped - mean(psnr["prior"]), "dB", at_least=2)
    if fine_tune:
        report("gain from fine-tuning", mean(psnr["tuned"]) - shipped, "dB", at_least=1)


def quark_sources(data: Path) -> None:
    """What Quark's selection of sources gains over the nearest 8 photos, and its flicker along a smooth path.

    Args:
        data: A capture. The target for the gain is for Deep Blending's drjohnson.
    """
    capture, held_out = read_split(data)
    synthesizer = Synthesizer.of(capture, "cpu")

    def from_nearest(camera: Camera, background: Colour) -> Rendering:
        views = np.linalg.norm(centres(capture.cameras) - camera.centre, axis=1).argsort()[:MAX_VIEWS].tolist()
        return synthesizer.draw(synthesizer.scene.sources(synthesizer.scene.frustum(camera), views), background)

    nearest = mean_psnr(from_nearest, held_out)
    report("the nearest 8", nearest, "dB")
    report("gain from coverage", mean_psnr(synthesizer.render, held_out) - nearest, "dB", at_least=1.5)

    first = (len(capture.cameras) - _PHOTOS_PASSED) // 2
    selections = map(synthesizer.select, tour(capture.cameras[first : first + _PHOTOS_PASSED], _PATH_FRAMES))
    frames = ((set(one.views), synthesizer.draw(one.sources).colour.clamp(0, 1)) for one in selections)
    steps = [(before[0] != after[0], float((after[1] - before[1]).abs().mean())) for before, after in pairwise(frames)]
    where, elsewhere = ([change for changed, change in steps if changed == wanted] for wanted in (True, False))
    report("frames whose sources change", len(where), f"of {len(steps)}")
    if where:
        report("their change, over the others'", mean(where) / mean(elsewhere), "×", at_most=1.2)


def quark_ablations(data: Path, steps: int = 250, variants: tuple[str, ...] = tuple(_ABLATIONS), seed: int = 0) -> None:
    """The Quark paper's ablations: short, equal runs from no weights, scored on scenes that they never saw.

    Args:
        data: A folder of captures. The first is held out, and each of its photos is drawn from the others.
        steps: The length of each run.
        variants: The networks to train.
        seed: The seed of the initial weights. Every run sees the same crops.
    """
    manager = CaptureDataManagerConfig(data=data).setup()
    held_out, recipe, plan = manager.train_dataset.capture, Recipe(learning_rate=2e-3), Plan(steps)
    rng = np.random.default_rng(1)
    generated = [random_capture(rng, held_out.photos[:8], 12, 480, 352)[0] for _ in range(_GENERATED_SCENES)]
    for name in variants:
        torch.manual_seed(seed)
        network = Quark(_ABLATIONS[name])
        dataset = MultiSceneDataset(manager.captures.training, network.preset, recipe, plan, torch.device("cpu"))
        training = QuarkTraining(network, dataset, recipe, plan)
        while training.steps_done < steps:
            training.step()
        report(f"{name}, held-out capture", _leave_one_out(network, held_out, range(len(held_out.cameras))), "dB")
        report(f"{name}, generated", mean(_leave_one_out(network, one, range(3, 9, 3)) for one in generated), "dB")


def _leave_one_out(network: Quark, capture: Capture, views: range) -> float:
    """The mean PSNR of these views, each drawn from all the capture's other photos."""
    synthesizer = Synthesizer(network, Scene(capture, network.preset))
    return mean(mean_psnr(partial(synthesizer.render, without=view), capture.subset([view])) for view in views)


BENCHMARKS = (quark_unseen, quark_sources, quark_ablations)
