"""Training crops: a random part of one photo, with the source views that it is to be drawn from."""

from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_common.capture.photo import Photo
from quark_ns.cuda.structs import MAX_VIEWS
from quark_ns.data.datasets import Sample
from quark_ns.network.batch import Batch
from quark_ns.network.presets import Preset
from quark_ns.sources.batching import Windows, make_batch
from quark_ns.sources.source_views import SourceViews

_FRUSTUM_CORNERS = np.array([(*corner, 1) for corner in product((0, 1), repeat=3)]).T
"""The eight corners of the unit cube, as homogeneous columns."""
_MARGIN_CELLS = 2
"""The cells of the coarsest features by which a window exceeds the crop's footprint, to give convolutions context."""


@dataclass(frozen=True)
class Crop:
    """One training example."""

    target: Photo
    views: list[int]
    """The indices of the source photos."""
    sources: SourceViews
    batch: Batch
    """The network's input. It holds only the window of each photo that the crop can need."""
    depth_supervision: Float[Tensor, "height width"] | SourceViews
    """The true normalised disparities if they are known. If not, views to match, of which the first is the target."""


def random_crop(sample: Sample, preset: Preset, side: int, pool_size: int, rng: np.random.Generator) -> Crop:
    """A crop of at most `side` pixels, with sources drawn from the best `pool_size`. The target is never among them."""
    scene, view = sample.scene, sample.view
    camera = scene.capture.cameras[view]
    pool = scene.select(camera, without=view).ranking[:pool_size]
    views = [pool[index] for index in sorted(rng.permutation(len(pool))[:MAX_VIEWS])]

    width, height = min(side, camera.width), min(side, camera.height)
    left, top = _offset(camera.width, width, rng), _offset(camera.height, height, rng)
    whole = scene.frustum(camera)
    frustum = replace(whole, camera=camera.cropped(left, top, width, height))
    sources = replace(scene.sources(whole, views), frustum=frustum)
    rows, columns = preset.volume_grid(camera.width, camera.height)
    grid = max(1, round(rows * height / camera.height)), max(1, round(columns * width / camera.width))
    target = scene.capture.photos[view].cropped(left, top, width, height).to(scene.device)
    supervision: Tensor | SourceViews
    if sample.depth is None:
        supervision = replace(scene.sources(whole, [view, *views[: MAX_VIEWS - 1]]), frustum=frustum)
    else:
        depth = cv2.resize(sample.depth, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
        cropped = torch.from_numpy(depth[top : top + height, left : left + width])
        supervision = frustum.normalised_disparity(cropped).to(scene.device)
    batch = make_batch(sources, preset, grid, _windows(sources, preset.input_zoom))
    return Crop(target, views, sources, batch, supervision)


def _offset(size: int, side: int, rng: np.random.Generator) -> int:
    """A random offset that favours the photo's edges, which uniform offsets would seldom show."""
    return int(np.clip(rng.integers(-side // 4, size - side * 3 // 4 + 1), 0, size - side))


def _windows(sources: SourceViews, zoom: int) -> Windows:
    """Windows of one size, on whole cells of `zoom` pixels, round each view's image of the frustum."""
    images = [pyramid.encoder_input for pyramid in sources.pyramids]
    cells = np.array(images[0].shape[1::-1]) // zoom
    corners = sources.warps @ _FRUSTUM_CORNERS
    points = corners[:, :2] / corners[:, 2:].clip(min=1e-6) * cells[:, None]
    low = (np.floor(points.min(2)) - _MARGIN_CELLS).clip(0, cells - 1).astype(int)
    high = (np.ceil(points.max(2)) + _MARGIN_CELLS).clip(1, cells).astype(int)
    size = (high - low).max(0).clip(min=1)
    low = np.minimum(low, cells - size)

    warps = sources.warps.copy()
    warps[:, :2] = (warps[:, :2] * cells[:, None] - low[..., None] * warps[:, 2:]) / size[:, None]
    width, height = size * zoom
    windows = [image[y : y + height, x : x + width] for image, (x, y) in zip(images, low * zoom, strict=True)]
    return torch.stack(windows), warps
