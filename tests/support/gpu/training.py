"""Short runs of each engine. Each must learn, and its checkpoint must go on on the other device."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from gs_ns.recipe import FAST_RECIPE, PoseRefinement
from gs_ns.recipe import Recipe as SplatRecipe
from gs_ns.training import SplatTraining
from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.image.metrics import psnr
from ns_common.rendering import BLACK, Rendering
from ns_common.training import Plan, State
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.training.fine_tuning import FineTuning
from quark_ns.training.recipe import Recipe as QuarkRecipe
from tests.support.scenes import courtyard

_HELD_OUT = 8
"""The view that is scored: the middle one of 17."""


def splats(device: torch.device) -> None:
    _splats(device, SplatRecipe(warmup_length=100, sh_degree_interval=80), 10.0)


def fast_splats(device: torch.device) -> None:
    extras: dict[str, Any] = {"use_bilateral_grid": True, "use_scale_regularization": True}
    _splats(device, replace(FAST_RECIPE, camera_optimizer=PoseRefinement("SO3xR3"), **extras), 5.0)


def _splats(device: torch.device, recipe: SplatRecipe, gain: float) -> None:
    def draw(training: SplatTraining, camera: Camera) -> Rendering:
        return training.splats.render(camera)

    _check(lambda capture, plan, on, state: SplatTraining(capture, recipe, plan, on, state), draw, device, 350, gain)


def quark(device: torch.device) -> None:
    def make(capture: Capture, plan: Plan, on: torch.device, state: State | None) -> FineTuning:
        torch.manual_seed(0)
        network, recipe = Quark(PRESETS["small"]).to(on), QuarkRecipe(crop=80, learning_rate=2e-3, procedural_share=0)
        return FineTuning(network, Scene(capture, network.preset, on), recipe, plan, state)

    _check(make, lambda training, camera: Synthesizer(training.network, training.scene).render(camera), device, 30, 1.1)


def _check(
    make: Callable[[Capture, Plan, torch.device, State | None], Any],
    draw: Callable[[Any, Camera], Rendering],
    device: torch.device,
    steps: int,
    gain: float,
) -> None:
    """The held-out PSNR must rise by `gain` dB in `steps`, and stay the same through a checkpoint on each device."""
    whole, plan = courtyard(17, 112, 80, 1 / 6), Plan(steps + 3)
    capture = whole.subset(view for view in range(17) if view != _HELD_OUT)

    def score(training: Any) -> float:
        return float(psnr(draw(training, whole.cameras[_HELD_OUT]).colour.cpu(), whole.photos[_HELD_OUT].over(BLACK)))

    training = make(capture, plan, device, None)
    first = score(training)
    for _ in range(steps):
        training.step()
    print(f"Held-out PSNR went from {first:.2f} to {(last := score(training)):.2f} dB in {steps} steps.")
    assert last > first + gain, f"The run gained less than {gain} dB."
    for on in torch.device("cpu"), device:
        torch.save(training.state_dict(), file := io.BytesIO())
        training = make(capture, plan, on, torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=True))
        print(f"Its checkpoint scores {(loaded := score(training)):.2f} dB on {on}.")
        assert abs(loaded - last) < 0.5 and training.step().isfinite()
