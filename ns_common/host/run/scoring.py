"""Scoring a run's model on each of its held-out captures."""

from collections.abc import Iterator
from pathlib import Path

import torch
from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import track
from torchvision.utils import save_image

from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.files import written
from ns_common.host.datamanager import CaptureDataManager
from ns_common.host.model import EngineModel
from ns_common.image.evaluation import ALL_METRICS, ScoredView, mean_psnr, score_views, summarise
from ns_common.image.metrics import Image, PixelMask

_CURVE_VIEWS = 2
"""The held-out photos behind each point of the training curve. More would slow a short run."""


def score(model: EngineModel, held_out: Capture, with_lpips: bool = True) -> Iterator[ScoredView]:
    """Scores the model on each of these photos, with the run's own background and colour correction."""
    metrics = [name for name in ALL_METRICS if with_lpips or name != "lpips"]
    correct = _colour_corrected if model.config.color_corrected_metrics else None
    return score_views(model.draw, held_out, model.config.background, metrics, correct)


def score_run(model: EngineModel, data: CaptureDataManager, with_lpips: bool) -> Iterator[tuple[str, ScoredView]]:
    """Scores every held-out photo of every scored capture, and yields it with that capture's folder within --data.

    A model that serves any capture draws each from that capture's own training photos.
    """
    first, *others = data.captures.held_out_names
    for name in first, *others:
        capture = data.captures.held_out(name)
        held_out = capture.split(data.held_out_split)
        if name != first:
            model.show(capture.split("train"))
        model.draw(held_out.cameras[0], model.config.background)  # The first frame loads kernels, so it is not timed.
        views, count, scored = score(model, held_out, with_lpips), len(held_out.cameras), 0
        for view in track(views, "Scoring the held-out photos", count, console=CONSOLE, transient=True):
            scored += 1
            yield name, view
        if not scored:
            raise UserError(
                f"Every held-out photo of {capture.listing.folder} is masked all over, so none can be scored."
            )
        if scored < count:
            print(f"Leaving out {count - scored} of {count} held-out photos, which are masked all over.")
    if others:
        model.show(data.train_dataset.capture)


def mean_scores(
    model: EngineModel, data: CaptureDataManager, pictures: Path | None, with_std: bool, with_lpips: bool
) -> dict[str, float]:
    """Gives the scores that `ns-eval` writes. Each photo is saved beside its render in `pictures`, if given."""
    captures: dict[str, list[dict[str, float]]] = {}
    for number, (name, view) in enumerate(score_run(model, data, with_lpips)):
        captures.setdefault(name, []).append(nerfstudio_scores(view))
        if pictures is not None:
            with written(pictures / f"eval_img_{number:04d}.png") as scratch:
                save_image(side_by_side(view), scratch)
    return summarise(captures.values(), with_std)


def curve_psnr(model: EngineModel, held_out: Capture) -> float:
    """Gives the mean PSNR of a few held-out photos, for the training curve."""
    count = len(held_out.cameras)
    views = range(0, count, -(-count // _CURVE_VIEWS))
    return mean_psnr(model.draw, held_out.subset(views), model.config.background)


def nerfstudio_scores(view: ScoredView) -> dict[str, float]:
    """Adds the rays a second, which nerfstudio's trainer expects, to a view's scores."""
    return view.scores | {"num_rays_per_sec": view.scores["fps"] * view.image[0].numel()}


def side_by_side(view: ScoredView) -> Image:
    return torch.cat([view.target, view.image], 2)


def _colour_corrected(image: Image, target: Image, mask: PixelMask) -> Image:
    """Fits the image's colours to the target's by splatfacto's quadratic fit, over the pixels that count."""
    from nerfstudio.model_components.lib_bilagrid import color_correct

    result, counted = image.cpu().clone(), slice(None) if mask is None else mask.cpu()
    pixels = result.permute(1, 2, 0)
    pixels[counted] = color_correct(pixels[counted], target.cpu().permute(1, 2, 0)[counted])
    return result.to(image.device)
