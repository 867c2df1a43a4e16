"""The work that `make gpu-check` times, at any size."""

from collections.abc import Callable
from functools import partial
from itertools import cycle

import torch

from gs_ns.gaussians import Gaussians
from gs_ns.recipe import Recipe
from gs_ns.splats import Splats
from gs_ns.training import SplatTraining
from ns_common.capture import Capture
from ns_common.rendering import Rendering
from ns_common.training import Plan
from quark_ns.cuda.kernels import composite
from quark_ns.network.presets import PRESETS, PresetName
from quark_ns.network.quark import Quark
from quark_ns.rendering.cuda_graphs import Graph
from quark_ns.rendering.synthesis import Synthesizer
from tests.support.scenes import courtyard, eight_sources, random_ldm, scattered

Size = tuple[int, int]
"""A width and a height, in pixels."""


def compositor(device: torch.device, size: Size, repeats: int) -> Callable[[], list[torch.Tensor]]:
    """One CUDA graph, which composites 6 layers from 8 views so many times."""
    ldm, sources = random_ldm(6, 288, 512, device), eight_sources(PRESETS["paper"], *size, device)[1]
    return Graph(lambda *inputs: [composite(*inputs) for _ in range(repeats)], ldm, sources.packed(), size[::-1]).replay


class QuarkFrames:
    """One frame from 8 views, with more or less of the work before it."""

    def __init__(self, name: PresetName, device: torch.device, size: Size) -> None:
        scene, self._sources = eight_sources(PRESETS[name], *size, device)
        self._synthesizer = Synthesizer(Quark(PRESETS[name]).to(device), scene)

    def draw(self) -> Rendering:
        return self._synthesizer.draw(self._sources)

    def encode_and_draw(self) -> Rendering:
        self._synthesizer.features.cache_clear()
        return self.draw()

    def select_and_draw(self) -> Rendering:
        return self._synthesizer.render(self._sources.frustum.camera)


def splat_steps(device: torch.device, size: Size, count: int, steps: int) -> list[Callable[[], torch.Tensor]]:
    """So many of our training steps on `count` Gaussians, and so many of splatfacto's. Each returns its last loss."""
    capture = courtyard(8, *size, 1.0)
    gaussians = scattered(capture, count)
    training = SplatTraining(capture, Recipe(), Plan(10_000), device, seeds=gaussians.map(torch.clone))

    def repeated(step: Callable[[], torch.Tensor]) -> torch.Tensor:
        return [step() for _ in range(steps)][-1]

    return [partial(repeated, step) for step in (training.step, _Splatfacto(gaussians, capture, device).step)]


def splat_frame(device: torch.device, size: Size, count: int) -> Callable[[], Rendering]:
    capture = courtyard(2, *size, 0.5)
    return partial(Splats(scattered(capture, count)).to(device).render, capture.cameras[0])


class _Splatfacto:
    """splatfacto's step on the same gsplat: two tensors of harmonics, `pytorch_msssim`, and an Adam per tensor."""

    def __init__(self, gaussians: Gaussians, capture: Capture, device: torch.device) -> None:
        from pytorch_msssim import SSIM

        *geometry, sh = gaussians
        self._tensors = [part.clone().to(device).requires_grad_() for part in (*geometry, sh[:, :1], sh[:, 1:])]
        self._optimizers = [torch.optim.Adam([tensor], 1e-4, eps=1e-15) for tensor in self._tensors]
        self._ssim, like = SSIM(data_range=1.0), self._tensors[0].new_tensor
        self._views = cycle(
            (like(camera.world_to_camera[None]), like(camera.intrinsics[None]), photo.pixels.to(device))
            for camera, photo in zip(capture.cameras, capture.photos, strict=True)
        )

    def step(self) -> torch.Tensor:
        from gs_ns.raster.cuda import rasterization

        means, log_scales, quats, logits, dc, rest = self._tensors
        view, intrinsics, pixels = next(self._views)
        given = means, quats, log_scales.exp(), logits.sigmoid(), torch.cat([dc, rest], 1), view, intrinsics
        image = rasterization(*given, pixels.shape[1], pixels.shape[0], sh_degree=3, packed=False)[0]
        image, target = image.clamp(0, 1).permute(0, 3, 1, 2), (pixels / 255).permute(2, 0, 1)[None]
        loss = 0.8 * (image - target).abs().mean() + 0.2 * (1 - self._ssim(target, image))
        loss.backward()
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()
