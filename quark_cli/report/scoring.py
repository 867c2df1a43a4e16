"""What a report says of one run."""

import base64
import io
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image

from ns_common.host.run.scoring import score_run
from ns_common.image.evaluation import ScoredView, summarise
from ns_common.image.metrics import masked
from ns_common.training.history import read_history
from quark_cli.runs import Run

LARGEST_ERROR = 0.25
"""The error, as a share of white, at which its picture is brightest."""
_SIDE = 900
"""The longest side of a picture, in pixels."""
_MOST_PICTURES = 48
"""About so many of a run's views get pictures, so that the page stays small enough to send."""


@dataclass(frozen=True)
class View:
    """One held-out photo's scores and pictures."""

    capture: Path
    name: str
    scores: dict[str, float]
    pictures: tuple[str, ...]
    """These are the photo, the render and the error as data URLs. Some views of a large capture have none."""


@dataclass(frozen=True)
class Assessment:
    """All that the page shows of one run."""

    name: str
    data: Path
    steps: int
    statistics: dict[str, float]
    views: list[View]
    history: list[dict[str, float]]

    @cached_property
    def means(self) -> dict[str, float]:
        """These are the run's mean scores, as `ns-eval` gives them."""
        by_capture = groupby(self.views, lambda view: view.capture)
        return summarise([view.scores for view in views] for _, views in by_capture)


def assess(run: Run, data: Path | None, with_lpips: bool) -> Assessment:
    """Opens a run and scores its held-out photos. `data` is its capture, if that has moved."""
    pipeline, views = run.pipeline(data), []
    datamanager = pipeline.datamanager
    root = datamanager.get_datapath().resolve()
    expected = len(datamanager.eval_dataset) * len(datamanager.captures.held_out_names)
    for number, (capture, view) in enumerate(score_run(pipeline.model, datamanager, with_lpips)):
        shown = number % math.ceil(expected / _MOST_PICTURES) == 0
        views.append(View(root / capture, view.name, view.scores, _pictures(view) if shown else ()))
    name, statistics = f"{run.config().method_name} {run.folder.name}", pipeline.model.statistics()
    return Assessment(name, root, run.state["steps_done"], statistics, views, read_history(run.folder))


def _pictures(view: ScoredView) -> tuple[str, ...]:
    error = masked((view.target - view.image).abs().mean(0), view.mask).numpy(force=True)
    photo, render = (image.permute(1, 2, 0).numpy(force=True) for image in (view.target, view.image))
    return tuple(map(_data_url, (photo, render, colormaps["inferno"](error / LARGEST_ERROR)[..., :3])))


def _data_url(pixels: np.ndarray) -> str:
    image, file = Image.fromarray(np.rint(pixels * 255).astype(np.uint8)), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "jpeg", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
