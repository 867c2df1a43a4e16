"""The one evaluation of held-out views. `ns-eval`, reports, training curves and validation all score through it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.image.metrics import Image, PixelMask, psnr, ssim
from ns_common.image.perceptual import load_lpips
from ns_common.rendering import BLACK, Colour, Rendering

Render = Callable[[Camera, Colour], Rendering]
"""Draws a camera's view on a background."""
ColourCorrection = Callable[[Image, Image, PixelMask], Image]
"""Fits an image's colours to a target's."""
Scores = Mapping[str, float]
"""A view's scores are numbers by the names of their metrics."""

ALL_METRICS = "psnr", "ssim", "lpips"
"""These are the metrics that both papers report."""


@dataclass(frozen=True)
class ScoredView:
    """One held-out photo, its render, and how well the two agree."""

    name: str
    scores: dict[str, float]
    """The metrics, their colour-corrected forms as `cc_NAME`, and the speed of drawing alone as `fps`."""
    image: Image
    target: Image
    mask: PixelMask


def score_views(
    render: Render,
    held_out: Capture,
    background: Colour = BLACK,
    metrics: Sequence[str] = ALL_METRICS,
    correct: ColourCorrection | None = None,
) -> Iterator[ScoredView]:
    """Scores each of the capture's photos against the view from its camera. Masked pixels count for nothing.

    A photo that is masked all over has no score, and is skipped. LPIPS is left out if its backbone cannot
    be downloaded.
    """
    for view, (camera, photo) in enumerate(zip(held_out.cameras, held_out.photos, strict=True)):
        if photo.mask is not None and not photo.mask.any():
            continue
        start = time.perf_counter()
        with torch.no_grad():
            image = render(camera, background).colour.clamp(0, 1)
        if image.is_cuda:
            torch.cuda.synchronize()
        scores = {"fps": 1 / (time.perf_counter() - start)}
        photo = photo.to(image.device)
        target = photo.over(background)
        images = {"": image} | ({"cc_": correct(image, target, photo.mask)} if correct else {})
        measures = {"psnr": psnr, "ssim": ssim, "lpips": load_lpips(image.device) if "lpips" in metrics else None}
        for prefix, one in images.items():
            for name in metrics:
                if measure := measures[name]:
                    scores[prefix + name] = float(measure(one, target, photo.mask))
        yield ScoredView(held_out.names[view] if held_out.names else str(view), scores, image, target, photo.mask)


def psnrs(render: Render, held_out: Capture, background: Colour = BLACK) -> list[float]:
    """Gives the PSNR of each of the capture's photos, in dB."""
    return [view.scores["psnr"] for view in score_views(render, held_out, background, ["psnr"])]


def mean_psnr(render: Render, held_out: Capture, background: Colour = BLACK) -> float:
    """Gives the mean PSNR, or NaN if no photo has a score."""
    return float(np.mean(psnrs(render, held_out, background) or np.nan))


def summarise(captures: Iterable[Sequence[Scores]], with_std: bool = False) -> dict[str, float]:
    """The mean of each score. Each capture counts alike, however many views it has.

    A standard deviation, named `NAME_std`, is over all the views.
    """
    captures, summary = list(captures), {}
    for name in captures[0][0]:
        values = [[scores[name] for scores in views] for views in captures]
        summary[name] = float(np.mean([np.mean(own) for own in values]))
        if with_std:
            every = np.concatenate(values)
            summary[f"{name}_std"] = float(np.std(every, ddof=min(1, len(every) - 1)))
    return summary
