"""What a report says of one run."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image
from rich.progress import track

from ns_common.training.history import read_history
from quark_cli.runs import Run

LARGEST_ERROR = 0.25
_SIDE, _MOST_PICTURES = 900, 48


@dataclass(frozen=True)
class View:
    name: str
    scores: dict[str, float]
    pictures: tuple[str, ...]
    """The photo, the render and the error as data URLs; none for some views of a large capture."""


@dataclass(frozen=True)
class Assessment:
    name: str
    capture: Path
    steps: int
    figures: dict[str, float]
    views: list[View]
    history: list[dict[str, float]]

    @property
    def means(self) -> dict[str, float]:
        return {name: float(np.mean([view.scores[name] for view in self.views])) for name in self.views[0].scores}


def assess(run: Run, data: Path | None, with_lpips: bool) -> Assessment:
    pipeline, views = run.pipeline(data), []
    held_out = pipeline.datamanager.eval_dataset.capture
    pipeline.score(held_out, 0, with_lpips=False)  # The first frame loads the kernels.
    for index in track(range(len(held_out.cameras)), "Scoring the held-out photos"):
        scores, pair = pipeline.score(held_out, index, with_lpips)
        del scores["num_rays_per_sec"]
        photo, render = np.split(pair.permute(1, 2, 0).numpy(force=True), 2, axis=1)
        error, mask = np.abs(photo - render).mean(2), held_out.photos[index].mask
        error = colormaps["inferno"](error * (1 if mask is None else mask.numpy()) / LARGEST_ERROR)[..., :3]
        shown = index % -(-len(held_out.cameras) // _MOST_PICTURES) == 0
        views.append(
            View(held_out.names[index], scores, tuple(map(_data_url, (photo, render, error))) if shown else ())
        )
    name = f"{run.config().method_name} {run.folder.name}"
    figures, capture = pipeline.model.statistics(), pipeline.datamanager.get_datapath().resolve()
    return Assessment(name, capture, run.state["steps_done"], figures, views, read_history(run.folder))


def _data_url(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(np.rint(pixels * 255).astype(np.uint8)), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "jpeg", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
