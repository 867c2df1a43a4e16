"""Preparing the network's input: all that comes from a target's cameras, photos and points becomes tensors here."""

import math
from itertools import product

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from quark_ns.network.batch import Batch, FeaturePyramid, PriorInputs
from quark_ns.network.presets import Grid, Preset, Prior
from quark_ns.sources.source_views import SourceViews

Windows = tuple[UInt8[Tensor, "views height width 4"], Float[np.ndarray, "views 3 4"]]
"""Parts of the encoder's input images, and the warps to them."""

_SPLIT_DIRECTION = np.array([0.8, 0.6, 0.0])
"""It divides the views into two sides, in the target's frame. Being diagonal, it splits a row and a column alike."""
_Z_BUFFER_CELL = 1.3
"""The side of a z-buffer's cell, in cells of the grid that is drawn into it. At over 1, a surface leaves no gaps."""
_MAX_Z_BUFFER_SIDE = 1024
"""In cells. It bounds the memory where a source sees far more than the target does."""


def make_batch(
    sources: SourceViews,
    preset: Preset,
    grid: Grid | None = None,
    windows: Windows | None = None,
    features: FeaturePyramid = (),
) -> Batch:
    """A batch of this one target. `quark_ns.network.batch.collate` joins several.

    Args:
        sources: The target and its views.
        preset: The network that will read it.
        grid: The size of the first step's volume, if not the preset's for this target.
        windows: What the encoder reads, if not the whole photos.
        features: The encoder's output for the whole photos, if it is known already.
    """
    camera = sources.frustum.camera
    grid = grid or preset.volume_grid(camera.width, camera.height)
    images, warps = windows or (None, sources.warps)
    if images is None and not features:
        images = torch.stack([pyramid.encoder_input for pyramid in sources.pyramids])
    return Batch(
        grid=grid,
        images=None if images is None else images[None],
        features=features,
        warps=sources.tensor([warps]),
        view_weights=sources.tensor([sources.weights]),
        field_of_view=sources.tensor([camera.field]),
        prior=_prior_inputs(sources, preset.prior, grid) if preset.prior else None,
    )


def _prior_inputs(sources: SourceViews, prior: Prior, grid: Grid) -> PriorInputs:
    """The sweep has `columns`, the first cascade stage twice as many, and the second and the LDM four times."""
    frustum, rows, columns = sources.frustum, grid[0] * prior.zoom, grid[1] * prior.zoom
    proxy_depth = 1 / sources.proxy.disparity_at(frustum.camera.resized(columns, rows))
    weightings, z_buffer_size = _matching_weightings(sources), _z_buffer_size(sources, 2 * columns)
    return PriorInputs(
        intrinsics=sources.tensor([frustum.camera.resized(1, 1).intrinsics]),
        depth_range=sources.tensor([(frustum.near, frustum.far)]),
        warps=sources.tensor([sources.warps]),
        baselines=sources.tensor([sources.baselines]),
        pixel_disparity=sources.tensor([sources.pixel_disparity(8 * columns)]),
        proxy_disparity=sources.tensor([frustum.normalised_disparity(proxy_depth)]),
        point_counts=_point_counts(sources, (prior.planes, rows, columns))[None].to(sources.device, non_blocking=True),
        # Matching samples 2×2 points in each cell, so it reads photos twice as fine as its grid.
        matching_views=tuple(sources.packed(2 * zoom * columns, weightings) for zoom in (1, 2, 4)),
        blending_views=tuple(sources.packed(zoom * columns, [np.sqrt(sources.proximity)]) for zoom in (2, 4)),
        z_buffer_size=sources.tensor([z_buffer_size]),
        z_buffer_cells=math.prod(z_buffer_size),
    )


def _matching_weightings(sources: SourceViews) -> list[Float[np.ndarray, " views"]]:
    """Four weightings of the views: the nearest, all nearly alike, and each side, which sees what the other cannot."""
    sides = 1 / (1 + np.exp(-6 * sources.baselines @ _SPLIT_DIRECTION / sources.distances))
    even = np.cbrt(sources.proximity)
    return [sources.proximity, even, even * (sides + 0.01), even * (1.01 - sides)]


def _z_buffer_size(sources: SourceViews, columns: int) -> list[int]:
    """The columns and rows of a z-buffer that holds any of the views, for a grid of `columns` across the target."""
    focal = sources.frustum.camera.resized(columns, 1).fx / _Z_BUFFER_CELL
    widest = np.max([camera.field for camera in sources.cameras], 0)
    return (widest * focal + 3).clip(max=_MAX_Z_BUFFER_SIDE).astype(int).tolist()


def _point_counts(sources: SourceViews, size: tuple[int, int, int]) -> Float[Tensor, "planes rows columns"]:
    """Splats the scene's points trilinearly into the voxels of the sweep."""
    shape = np.array(size)[:, None]
    points = (sources.frustum.locate(sources.points)[::-1] * shape - 0.5).clip(0, shape - 1 - 1e-6)
    low, strides = points.astype(int), np.array([size[1] * size[2], size[2], 1])
    fraction, first = (points - low).astype(np.float32), torch.from_numpy(np.einsum("i,in->n", strides, low))
    shares, counts = (1 - fraction, fraction), torch.zeros(math.prod(size))
    for corner in product((0, 1), repeat=3):
        weights = math.prod(shares[side][axis] for axis, side in enumerate(corner))
        counts[int(strides @ corner) :].index_add_(0, first, torch.as_tensor(weights))
    return counts.view(size)
