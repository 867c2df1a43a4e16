"""Comparisons of each CUDA result and gradient with the CPU's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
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
from quark_ns.data.datasets import Sample
from quark_ns.data.sampler import random_crop
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.rendering.ldm import banded_disparities
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.training.losses import crop_loss
from quark_ns.training.recipe import Recipe
from quark_ns.weights import load_weights
from tests.support.scenes import courtyard, eight_sources, random_ldm, scattered

Results = Iterable[tuple[str, Tensor]]

CPU = torch.device("cpu")
SIZE = 203, 117
"""The width and height of the pictures, in pixels. Neither is a multiple of a kernel's block or tile."""


@dataclass(frozen=True)
class Comparison:
    """Named results, computed once on the CPU and once on the device under test."""

    compute: Callable[[torch.device], Results]
    tolerance: float
    """The most that the norm of a difference may be, over the norm of the CPU's result."""

    def check(self, device: torch.device) -> None:
        """Prints every error, and then fails if any is too large."""
        expected, found = self._results(CPU), self._results(device)
        errors = {name: float((found[name] - value).norm() / value.norm()) for name, value in expected.items()}
        print(", ".join(f"{name} {error:.1e}" for name, error in errors.items()))
        if wrong := [name for name, error in errors.items() if not error <= self.tolerance]:
            raise AssertionError(f"These are more than {self.tolerance} from the CPU's: {', '.join(wrong)}")

    def _results(self, device: torch.device) -> dict[str, Tensor]:
        torch.manual_seed(0)
        return {name: value.detach().double().cpu() for name, value in self.compute(device)}


def quark_kernels(on: torch.device) -> Results:
    sources, ldm = eight_sources(PRESETS["small"], *SIZE, on)[1], random_ldm(5, 23, 37, on)
    layers, alpha_logits = banded_disparities(ldm.depth_logits[None]), ldm.alpha_logits[None]
    warps, matching = sources.tensor([sources.warps]), sources.packed(74, list(np.arange(1, 33).reshape(4, 8)))
    image = kernels.composite(ldm, sources.packed(), SIZE[::-1])
    yield from zip(("composite", "composite alpha", "composite depth"), image.split([4, 1, 1]), strict=True)
    yield "match", kernels.match(matching, layers)
    yield "inconsistency", kernels.inconsistency(matching, layers, kernels.VIEW_FEATURES)
    yield "quantiles", kernels.quantiles(layers, alpha_logits.softmax(1), 4, 46, 74)
    given = layers[0].clone().requires_grad_(), ldm.blend_logits.clone().requires_grad_()
    yield "blend", (colours := kernels.blend(sources.packed(), *given))
    upstream = torch.randn(colours.shape).to(on)
    yield from zip(("d disparities", "d logits"), torch.autograd.grad(colours, given, upstream), strict=True)
    images, log_weights = torch.randn(1, 8, 19, 29, 32).to(on), -torch.rand(1, 8).to(on)
    for heads, kind in (1, torch.float32), (2, torch.bfloat16), (4, torch.float32):
        queries = (torch.randn(1, 5, 23, 37, heads, 32) / 4).to(on, kind)
        yield f"attention {heads}", kernels.attend(queries, images.to(kind), warps, layers, log_weights)
    yield "scores", kernels.attend(queries[..., :1, :], images, warps, layers, log_weights, only_scores=True)
    yield "to views", kernels.render_to_views(queries[..., 0, :], alpha_logits.sigmoid(), layers, warps, (19, 29))


def _networks(on: torch.device) -> dict[str, Quark]:
    return {"small": load_weights().to(on), "paper": Quark(PRESETS["paper"]).to(on)}


def quark_frames(on: torch.device) -> Results:
    """On the device under test, the third frame and those after it replay a graph, each with other sources."""
    capture = courtyard(12, *SIZE, 0.1)
    for name, network in _networks(on).items():
        synthesizer = Synthesizer(network, Scene(capture, network.preset, on))
        synthesizer.uses_graphs = on != CPU
        for view in 0, 1, 2, 5, 8, 11:
            yield f"{name} {view}", synthesizer.render(capture.cameras[view], without=view).colour


def quark_gradients(on: torch.device) -> Results:
    """Either side may be in bfloat16, so the tolerance is wide."""
    capture = courtyard(9, *SIZE, 0.05)
    for name, network in _networks(on).items():
        sample = Sample(Scene(capture, network.preset, on), 4)
        crop = random_crop(sample, network.preset, 96, 8, np.random.default_rng(0))
        yield f"{name} loss", (loss := crop_loss(network, crop, Recipe(), None))
        parts = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
        yield f"{name} gradient", torch.cat([part.flatten() for part in parts])


def rasterizer(on: torch.device) -> Results:
    capture = courtyard(2, *SIZE, 0.1)
    gaussians = scattered(capture, 3000)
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


def loss_and_adam(on: torch.device) -> Results:
    capture = courtyard(2, *SIZE, 0.1)
    gaussians = scattered(capture, 1001)
    image = capture.photos[1].over((0, 0, 0)).contiguous().add(0.01 * torch.randn(3, *SIZE[::-1])).to(on)
    for name, mask in ("loss", None), ("masked loss", torch.rand(SIZE[::-1]) > 0.3):
        loss = photometric_loss(image, Photo(capture.photos[0].pixels, mask).to(on), (0, 0, 0), 0.2, Workspace())
        yield from ((name, loss.value), (f"d {name}", loss.gradient))
    result, backward = mapped(image, (torch.randn(5, 6, 4, 12) / 10).to(on))
    yield from zip(("grid", "d image", "d grid"), (result, *backward(image)), strict=True)
    for lazy, degree in product((False, True), (0, 3)):
        trainable = Trainable.fresh(gaussians.with_sh_degree(degree).map(lambda part: torch.zeros_like(part).to(on)))
        for step in 1, 2, 3:
            slopes = trainable.gaussians.map(lambda part: torch.randn(part.shape).relu().to(on))
            trainable.update(slopes, None, [np.full(part[0].numel(), 0.1) for part in trainable.mean], step, lazy)
        yield f"{'lazy ' * lazy}Adam {degree}", torch.cat([part.flatten() for part in trainable.gaussians])


COMPARISONS = {
    "quark_kernels": Comparison(quark_kernels, 5e-3),
    "quark_frames": Comparison(quark_frames, 0.03),
    "quark_gradients": Comparison(quark_gradients, 0.3),
    "rasterizer": Comparison(rasterizer, 0.02),
    "loss_and_adam": Comparison(loss_and_adam, 1e-3),
}
