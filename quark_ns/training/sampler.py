"""Training examples: a crop of one photo, to be drawn from the others."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from jaxtyping import Float

from ns_common.photo import Photo
from quark_ns.network.presets import Grid, Preset
from quark_ns.scene import Scene
from quark_ns.sources import MAX_VIEWS, SourceViews, Texture
from quark_ns.training.recipe import Recipe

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


def draw_example(scene: Scene, view: int, preset: Preset, recipe: Recipe, rng: np.random.Generator) -> Example:
    """The target is never its own source."""
    camera = scene.capture.cameras[view]
    frustum = scene.frustum(camera)
    pool = [other for other in scene.nearest(frustum) if other != view][: recipe.source_pool]
    views = [pool[index] for index in sorted(rng.permutation(len(pool))[:MAX_VIEWS])]

    width, height = min(recipe.crop, camera.width), min(recipe.crop, camera.height)
    left, top = _offset(camera.width, width, rng), _offset(camera.height, height, rng)
    sources = scene.sources(replace(frustum, camera=camera.cropped(left, top, width, height)), views)
    rows, columns = preset.volume_grid(camera)
    grid = max(1, round(rows * height / camera.height)), max(1, round(columns * width / camera.width))
    target = scene.capture.photos[view].cropped(left, top, width, height).to(scene.device)
    return Example(target, grid, views, sources, *_windows(sources, preset.reduced_zoom))


def _offset(size: int, crop: int, rng: np.random.Generator) -> int:
    """Crops pile up at the edges, which uniform offsets would seldom show."""
    return int(np.clip(rng.integers(-crop // 2, size - crop // 2), 0, size - crop))


def _windows(sources: SourceViews, zoom: int) -> tuple[list[Texture], Float[np.ndarray, "views 3 4"]]:
    """Windows of one size, on whole cells, round each view's image of the frustum."""
    cells = np.array(sources.reduced[0].shape[1::-1]) // zoom
    corners = sources.warps @ _CORNERS
    points = corners[:, :2] / corners[:, 2:].clip(min=1e-6) * cells[:, None]
    low = (np.floor(points.min(2)) - _MARGIN_CELLS).clip(0, cells - 1).astype(int)
    high = (np.ceil(points.max(2)) + _MARGIN_CELLS).clip(1, cells).astype(int)
    size = (high - low).max(0).clip(min=1)
    low = np.minimum(low, cells - size)

    warps = sources.warps.copy()
    warps[:, :2] = (warps[:, :2] * cells[:, None] - low[..., None] * warps[:, 2:]) / size[:, None]
    width, height = size * zoom
    return [
        photo[y : y + height, x : x + width] for photo, (x, y) in zip(sources.reduced, low * zoom, strict=True)
    ], warps
