"""Each CUDA result and gradient beside the CPU's."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import product

import numpy as np
import torch
from torch import Tensor

from gs_ns.raster import render_with_backward
from gs_ns.raster.contract import Options, add_rows
from gs_ns.training.adam import Trainable
from gs_ns.training.corrections.colours import mapped
from ns_common.capture.photo import Photo
from ns_common.image.photometric import photometric_loss
from ns_common.native.workspace import Workspace
from quark_ns.cuda import kernels
from quark_ns.data.datasets import Lesson
from quark_ns.data.sampler import draw_example
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.rendering.ldm import positions
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.training.losses import example_loss
from quark_ns.training.recipe import Recipe
from quark_ns.weights import load_weights
from tests.support.scenes import courtyard, eight_sources, random_ldm, scattered

Results = Iterable[tuple[str, Tensor]]

CPU, SIZE = torch.device("cpu"), (203, 117)


def compare(compute: Callable[[torch.device], Results], device: torch.device, tolerance: float) -> None:
    """By the norm of the difference over that of the CPU's result. It prints all before it fails."""

    def results(on: torch.device) -> dict[str, Tensor]:
        torch.manual_seed(0)
        return {name: value.detach().double().cpu() for name, value in compute(on)}

    expected, found = results(CPU), results(device)
    errors = {name: float((found[name] - value).norm() / value.norm()) for name, value in expected.items()}
    print(", ".join(f"{name} {error:.1e}" for name, error in errors.items()))
    if wrong := [name for name, error in errors.items() if not error <= tolerance]:
        raise AssertionError(f"These are more than {tolerance} from the CPU's: {', '.join(wrong)}")


def quark_kernels(device: torch.device) -> None:
    def compute(on: torch.device) -> Results:
        sources, ldm = eight_sources(PRESETS["small"], *SIZE, on)[1], random_ldm(5, 23, 37, on)
        layers, warps = positions(ldm.depth_logits), torch.tensor(sources.warps).float().to(on)
        yield "composite", kernels.composite(ldm, sources)
        yield "match", kernels.match(sources, layers, lambda _: np.arange(1, 33).reshape(4, 8))
        yield "disagreement", kernels.disagreement(sources, layers, kernels.VIEW_FEATURES)
        yield "quantiles", kernels.quantiles(layers, ldm.alpha_logits.softmax(0), 4, 46, 74)
        given = layers.clone().requires_grad_(), ldm.blend_logits.clone().requires_grad_()
        yield "blend", (colours := kernels.blend(sources, *given))
        wanted = torch.randn(colours.shape).to(on)
        yield from zip(("d positions", "d logits"), torch.autograd.grad(colours, given, wanted), strict=True)
        images, fades = torch.randn(8, 19, 29, 32).to(on), -torch.rand(8).to(on)
        for heads, kind in (1, torch.float32), (2, torch.bfloat16), (4, torch.float32):
            queries = (torch.randn(5, 23, 37, heads, 32) / 4).to(on, kind)
            yield f"attention {heads}", kernels.attend(queries, images.to(kind), warps, layers, fades)
        yield "scores", kernels.attend(queries[..., :1, :], images, warps, layers, fades, only_scores=True)
        yield (
            "to views",
            kernels.render_to_views(queries[..., 0, :], ldm.alpha_logits.sigmoid(), layers, warps, (19, 29)),
        )

    compare(compute, device, 5e-3)


def quark_frames(device: torch.device) -> None:
    """The fourth frame and those after it replay a graph, each with other sources."""
    capture, networks = courtyard(12, *SIZE, 0.1), {"small": load_weights(), "paper": Quark(PRESETS["paper"])}

    def compute(on: torch.device) -> Results:
        for name, network in networks.items():
            synthesizer = Synthesizer(deepcopy(network).to(on), Scene(capture, network.preset, on))
            for view in 0, 1, 2, 5, 8, 11:
                yield f"{name} {view}", synthesizer.render(capture.cameras[view], without=view).colour

    compare(compute, device, 0.03)


def quark_gradients(device: torch.device) -> None:
    """Either side may be in bfloat16."""
    capture, networks = courtyard(9, *SIZE, 0.05), {"small": load_weights(), "paper": Quark(PRESETS["paper"])}

    def compute(on: torch.device) -> Results:
        for name, given in networks.items():
            network = deepcopy(given).to(on)
            lesson = Lesson(Scene(capture, network.preset, on), 4)
            example = draw_example(lesson, network.preset, 96, 8, np.random.default_rng(0))
            yield f"{name} loss", (loss := example_loss(network, example, Recipe(), None))
            parts = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
            yield f"{name} gradient", torch.cat([part.flatten() for part in parts])

    compare(compute, device, 0.3)


def rasterizer(device: torch.device) -> None:
    capture = courtyard(2, *SIZE, 0.1)
    gaussians = scattered(capture, 3000)

    def compute(on: torch.device) -> Results:
        for antialiased in False, True:
            options, own = (
                Options(0.1, antialiased, camera_gradient=True, absolute_screen_gradient=antialiased),
                gaussians.map(lambda part: part.to(on)),
            )
            rendering, backward = render_with_backward(own, capture.cameras[0], (0.2, 0.5, 0.9), options)
            weights, mode = torch.rand(5, *SIZE[::-1]).to(on), "antialiased " * antialiased
            found = backward(weights[:3], weights[3], weights[4] * (rendering.alpha > 0.5))
            yield from ((mode + name, image) for name, image in vars(rendering).items())
            for name, part in (vars(found.parameters) | {"screen": found.screen}).items():
                add_rows(whole := part.new_zeros(len(own), *part.shape[1:]), found.rows, part)
                yield f"{mode}d {name}", whole
            assert found.camera is not None
            yield f"{mode}d camera", found.camera

    compare(compute, device, 0.02)


def loss_and_adam(device: torch.device) -> None:
    capture = courtyard(2, *SIZE, 0.1)
    gaussians = scattered(capture, 1001)

    def compute(on: torch.device) -> Results:
        image = capture.photos[1].over((0, 0, 0)).contiguous().add(0.01 * torch.randn(3, *SIZE[::-1])).to(on)
        for name, mask in ("loss", None), ("masked loss", torch.rand(SIZE[::-1]) > 0.3):
            loss = photometric_loss(image, Photo(capture.photos[0].pixels, mask).to(on), (0, 0, 0), 0.2, Workspace())
            yield from ((name, loss.value), (f"d {name}", loss.gradient))
        result, backward = mapped(image, (torch.randn(5, 6, 4, 12) / 10).to(on))
        yield from zip(("grid", "d image", "d grid"), (result, *backward(image)), strict=True)
        for lazy, degree in product((False, True), (0, 3)):
            trainable = Trainable.fresh(
                gaussians.with_sh_degree(degree).map(lambda part: torch.zeros_like(part).to(on))
            )
            for step in 1, 2, 3:
                slopes = trainable.gaussians.map(lambda part: torch.randn(part.shape).relu().to(on))
                trainable.update(slopes, None, [np.full(part[0].numel(), 0.1) for part in trainable.mean], step, lazy)
            yield f"{'lazy ' * lazy}Adam {degree}", torch.cat([part.flatten() for part in trainable.gaussians])

    compare(compute, device, 1e-3)
