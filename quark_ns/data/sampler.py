"""Training examples: a crop of one photo, to be drawn from the others."""

from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_common.capture.photo import Photo
from quark_ns.data.datasets import Lesson
from quark_ns.network.presets import Grid, Preset
from quark_ns.sources.pyramids import Texture
from quark_ns.sources.source_views import MAX_VIEWS, SourceViews

_CORNERS = np.array([(*corner, 1) for corner in product((0, 1), repeat=3)]).T
_MARGIN_CELLS = 2


@dataclass(frozen=True)
class Example:
    target: Photo
    grid: Grid
    views: list[int]
    sources: SourceViews
    windows: list[Texture]
    """The part of each reduced photo that the crop can need. Only these are encoded."""
    window_warps: Float[np.ndarray, "views 3 4"]
    truth: Float[Tensor, "height width"] | SourceViews
    """The crop's true positions or, failing those, the target as the first of the views, to match them against."""


def draw_example(lesson: Lesson, preset: Preset, crop: int, pool_size: int, rng: np.random.Generator) -> Example:
    """The target is never its own source."""
    scene, view = lesson.scene, lesson.view
    camera = scene.capture.cameras[view]
    pool = scene.choose(camera, without=view).ranking[:pool_size]
    views = [pool[index] for index in sorted(rng.permutation(len(pool))[:MAX_VIEWS])]

    width, height = min(crop, camera.width), min(crop, camera.height)
    left, top = _offset(camera.width, width, rng), _offset(camera.height, height, rng)
    whole = scene.frustum(camera)
    frustum = replace(whole, camera=camera.cropped(left, top, width, height))
    sources = replace(scene.sources(whole, views), frustum=frustum)
    rows, columns = preset.volume_grid(camera)
    grid = max(1, round(rows * height / camera.height)), max(1, round(columns * width / camera.width))
    target = scene.capture.photos[view].cropped(left, top, width, height).to(scene.device)
    truth: Tensor | SourceViews
    if lesson.depth is None:
        truth = replace(scene.sources(whole, [view, *views[: MAX_VIEWS - 1]]), frustum=frustum)
    else:
        depth = cv2.resize(lesson.depth, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
        truth = frustum.position(torch.from_numpy(depth[top : top + height, left : left + width])).to(scene.device)
    return Example(target, grid, views, sources, *_windows(sources, preset.input_zoom), truth)


def _offset(size: int, crop: int, rng: np.random.Generator) -> int:
    """Crops pile up at the edges, which uniform offsets would seldom show."""
    return int(np.clip(rng.integers(-crop // 4, size - crop * 3 // 4 + 1), 0, size - crop))


def _windows(sources: SourceViews, zoom: int) -> tuple[list[Texture], Float[np.ndarray, "views 3 4"]]:
    """Windows of one size, on whole cells, round each view's image of the frustum."""
    reduced = [textures.reduced for textures in sources.textures]
    cells = np.array(reduced[0].shape[1::-1]) // zoom
    corners = sources.warps @ _CORNERS
    points = corners[:, :2] / corners[:, 2:].clip(min=1e-6) * cells[:, None]
    low = (np.floor(points.min(2)) - _MARGIN_CELLS).clip(0, cells - 1).astype(int)
    high = (np.ceil(points.max(2)) + _MARGIN_CELLS).clip(1, cells).astype(int)
    size = (high - low).max(0).clip(min=1)
    low = np.minimum(low, cells - size)

    warps = sources.warps.copy()
    warps[:, :2] = (warps[:, :2] * cells[:, None] - low[..., None] * warps[:, 2:]) / size[:, None]
    width, height = size * zoom
    return [photo[y : y + height, x : x + width] for photo, (x, y) in zip(reduced, low * zoom, strict=True)], warps
