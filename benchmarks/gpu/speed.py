"""Times beside the targets, which are for an H100. A miss is printed, and fails nothing."""

from functools import partial
from itertools import cycle

import torch

from benchmarks.figures import median_seconds, report
from gs_ns.gaussians import Gaussians
from gs_ns.recipe import Recipe
from gs_ns.splats import Splats
from gs_ns.training import SplatTraining
from ns_common.capture import Capture
from ns_common.training import Plan
from quark_ns.cuda.kernels import composite
from quark_ns.network.presets import PRESETS, PresetName
from quark_ns.network.quark import Quark
from quark_ns.rendering.cuda_graphs import Replay
from quark_ns.rendering.synthesis import Synthesizer
from tests.support.scenes import courtyard, eight_sources, random_ldm, scattered

SIZE, MILLION, REPEATS = (1920, 1080), 1_000_000, 20


def compositor(device: torch.device) -> None:
    ldm, sources = random_ldm(6, 288, 512, device), eight_sources(PRESETS["paper"], *SIZE, device)[1]
    many = Replay(lambda own: [composite(ldm, own) for _ in range(REPEATS)], sources)
    report("the compositor", 1000 * median_seconds(many.again, 5) / REPEATS, "ms", at_most=0.3)


def paper(device: torch.device) -> None:
    _frame("paper", device, 8)


def paper_plus(device: torch.device) -> None:
    _frame("paper-plus", device, 23)


def _frame(name: PresetName, device: torch.device, target: float) -> None:
    scene, sources = eight_sources(PRESETS[name], *SIZE, device)
    synthesizer = Synthesizer(Quark(PRESETS[name]).to(device), scene)

    def encoded_afresh() -> None:
        synthesizer.features.cache_clear()
        synthesizer.draw(sources)

    report(
        f"{name}, a frame", 1000 * median_seconds(partial(synthesizer.draw, sources), REPEATS, 4), "ms", at_most=target
    )
    report("with the encoder", 1000 * median_seconds(encoded_afresh, REPEATS), "ms")
    report(
        "with the choice of sources",
        1000 * median_seconds(partial(synthesizer.render, sources.frustum.camera), REPEATS, 4),
        "ms",
    )


def splat_step(device: torch.device) -> None:
    capture = courtyard(8, 1296, 840, 1.0)
    gaussians = scattered(capture, MILLION)
    training = SplatTraining(capture, Recipe(), Plan(10_000), device, seeds=gaussians.map(torch.clone))

    def steps() -> None:
        for _ in range(REPEATS):
            training.step()

    ours, theirs = median_seconds(steps, 3), median_seconds(_Splatfacto(gaussians, capture, device), 3)
    report("our step at 1 M Gaussians", 1000 * ours / REPEATS, "ms")
    report("splatfacto's recipe", 1000 * theirs / REPEATS, "ms")
    report("speed-up", theirs / ours, "×", at_least=2)


def splat_frame(device: torch.device) -> None:
    capture = courtyard(2, *SIZE, 0.5)
    splats = Splats(scattered(capture, 3 * MILLION)).to(device)
    report(
        "3 M Gaussians at 1080p", 1 / median_seconds(partial(splats.render, capture.cameras[0]), REPEATS), "fps", 400
    )


class _Splatfacto:
    """Its step on the same gsplat: two tensors of harmonics, `pytorch_msssim`, and a plain Adam for each tensor."""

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

    def __call__(self) -> None:
        from gs_ns.raster.cuda import rasterization

        means, log_scales, quats, logits, dc, rest = self._tensors
        for _ in range(REPEATS):
            view, intrinsics, pixels = next(self._views)
            given = means, quats, log_scales.exp(), logits.sigmoid(), torch.cat([dc, rest], 1), view, intrinsics
            image = rasterization(*given, pixels.shape[1], pixels.shape[0], sh_degree=3, packed=False)[0]
            image, target = image.clamp(0, 1).permute(0, 3, 1, 2), (pixels / 255).permute(2, 0, 1)[None]
            (0.8 * (image - target).abs().mean() + 0.2 * (1 - self._ssim(target, image))).backward()
            for optimizer in self._optimizers:
                optimizer.step()
                optimizer.zero_grad()
