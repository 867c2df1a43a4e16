"""The stages that work on each Gaussian: culling, projecting to splats, and the backward pass of that.

`visible` lists the rows that survive culling, padded to whole vectors, as is every array with a row for
each splat. A job is JOB_SIZE Gaussians or splats.
"""

import numpy as np

from gs_ns.raster.contract import GSPLAT_TILE
from gs_ns.raster.cpu.harmonics import shade, shade_backward
from gs_ns.raster.cpu.layout import BLOCK_HEIGHT, BLOCK_WIDTH, MOMENTS, MOMENTS_SIZE, RED, SPLAT_SIZE, cutoff_exponent
from gs_ns.raster.cpu.projection import (
    LOG2_E,
    add,
    compensated,
    compensated_backward,
    project,
    project_backward,
    screen_radius,
    sigmoid,
)
from ns_common.native.addressing import gather_rows, load, prefetch, stack, store, store_first, store_rows
from ns_common.native.kernel import inline, parallel
from ns_common.native.simd import LANES, Vec, ceil, fill, floor, maximum, minimum, sqrt, where

JOB_SIZE = 4096
"""The Gaussians that a thread takes at a time: enough to outweigh the cost of claiming a job."""
_FALL = 0.5 * LOG2_E
"""Converts a squared Mahalanobis distance to a base-2 exponent: exp(-d²/2) = 2^(-_FALL·d²)."""
_CACHE_LINE = 16
"""In float32 numbers."""


@inline
def _vectors(job: int, count: int) -> range:
    """The first index of each SIMD vector in a job."""
    return range(job * JOB_SIZE, min((job + 1) * JOB_SIZE, count), LANES)


@inline
def _consecutive(rows: np.ndarray, first: int, count: int) -> None:
    """Writes a vector of indices that count up from `first`, and stop at the last of `count`."""
    for lane in range(LANES):
        rows[0, lane] = min(first + lane, count - 1)


@inline
def _prefetch_next(sh: np.ndarray, visible: np.ndarray, first: int) -> None:
    """Asks the cache for the harmonics of the next vector of Gaussians."""
    for row in visible[first + LANES : first + 2 * LANES]:
        for column in range(0, sh.shape[1], _CACHE_LINE):
            prefetch(sh, row * sh.shape[1] + column)


@inline
def _span(centre: Vec, half: Vec, radius: Vec, size: int, block: int) -> tuple[Vec, Vec]:
    """The blocks along one axis that have a pixel within `half` of the centre, and that gsplat would reach."""
    low = maximum(ceil(centre - half - 0.5), floor((centre - radius) * (1 / GSPLAT_TILE)) * GSPLAT_TILE)
    high = minimum(floor(centre + half + 0.5), ceil((centre + radius) * (1 / GSPLAT_TILE)) * GSPLAT_TILE)
    low, high = maximum(low, 0.0), minimum(high, size)
    some = (high > low) & (half > 0.0)
    return where(some, floor(low * (1 / block)), 0.0), where(some, ceil(high * (1 / block)), 0.0)


@parallel
def cull(
    job: int, view: np.ndarray, means: np.ndarray, log_scales: np.ndarray, quats: np.ndarray, radii: np.ndarray
) -> None:
    """Writes each Gaussian's radius on screen, or 0 if it is outside the frustum."""
    rows = stack(np.int64, 1, LANES)
    for first in _vectors(job, len(means)):
        _consecutive(rows, first, len(means))
        store_first(
            radii, first, len(means) - first, screen_radius(view, project(view, means, log_scales, quats, rows[0]))
        )


@parallel
def to_splats(
    job: int,
    view: np.ndarray,
    means: np.ndarray,
    log_scales: np.ndarray,
    quats: np.ndarray,
    logit_opacities: np.ndarray,
    sh: np.ndarray,
    visible: np.ndarray,
    width: int,
    height: int,
    splats: np.ndarray,
    radii: np.ndarray,
) -> None:
    """Writes the splat and the radius of each visible Gaussian."""
    for first in _vectors(job, len(visible)):
        _prefetch_next(sh, visible, first)
        rows = visible[first:]
        p = project(view, means, log_scales, quats, rows)
        radius = screen_radius(view, p)
        opacity = maximum(
            compensated(view, p, sigmoid(gather_rows(logit_opacities, rows, 0, 1)[0])), 0.0
        )  # NaN becomes 0.
        sigmas2 = cutoff_exponent(opacity) * (1 / _FALL)
        half_width = sqrt(sigmas2 * p.xx)
        left, right = _span(p.x, half_width, radius, width, BLOCK_WIDTH)
        top, bottom = _span(p.y, sqrt(sigmas2 * p.yy), radius, height, BLOCK_HEIGHT)
        red, green, blue = shade(sh, rows, p.offset)
        shape = p.x, p.y, p.xy / p.yy, _FALL * p.yy / p.det, _FALL / p.yy, opacity, half_width * p.xy / p.xx
        store_rows(splats, first, 0, (*shape, left, top, right, bottom, red, green, blue, p.depth, fill(0.0)))
        store(radii, first, radius)


@inline
def _sum_pairs(
    chosen: np.ndarray, first_pairs: np.ndarray, drawn: np.ndarray, moments: np.ndarray, sums: np.ndarray
) -> None:
    """Sums each chosen splat's moments over the tiles in which it was drawn."""
    for lane in range(LANES):
        for column in range(0, MOMENTS_SIZE, LANES):
            total = fill(0.0)
            for pair in range(first_pairs[chosen[lane]], first_pairs[chosen[lane] + 1]):
                total += where(fill(drawn[pair]) > 0.0, load(moments, pair * MOMENTS_SIZE + column), 0.0)
            store(sums, lane * MOMENTS_SIZE + column, total)


@parallel
def to_splats_backward(
    job: int,
    view: np.ndarray,
    means: np.ndarray,
    log_scales: np.ndarray,
    quats: np.ndarray,
    logit_opacities: np.ndarray,
    sh: np.ndarray,
    visible: np.ndarray,
    chosen: np.ndarray,
    splats: np.ndarray,
    first_pairs: np.ndarray,
    drawn: np.ndarray,
    moments: np.ndarray,
    d_means: np.ndarray,
    d_log_scales: np.ndarray,
    d_quats: np.ndarray,
    d_logit_opacities: np.ndarray,
    d_sh: np.ndarray,
    d_screen: np.ndarray,
    d_rotation: np.ndarray,
    absolute: bool,
) -> None:
    """Writes the gradients of the `chosen` splats, whose Gaussians are the rows `visible`.

    Each splat's moments are summed in a fixed order, so the result does not depend on the threads. `d_rotation` has
    no rows if the camera's gradient is not wanted.
    """
    sums, lanes = stack(np.float32, LANES, SPLAT_SIZE), stack(np.int64, 1, LANES)
    _consecutive(lanes, 0, LANES)
    for first in _vectors(job, len(visible)):
        _prefetch_next(sh, visible, first)
        _sum_pairs(chosen[first:], first_pairs, drawn, moments, sums)
        rows = visible[first:]
        p = project(view, means, log_scales, quats, rows)
        g, g_t, g_y, g_tt, g_ty, g_yy, d_red, d_green, d_blue, d_depth, abs_x, abs_y = gather_rows(
            sums, lanes[0], 0, MOMENTS
        )

        # With e = Σ⁻¹·(dx, dy) = (a·t, b·t + c·dy), the mean's gradient is the sum of g·e, and Σ's of g·e·eᵀ/2.
        a, b, c = p.yy / p.det, -p.xy / p.det, 1.0 / p.yy
        d_x, d_y = a * g_t, b * g_t + c * g_y
        d_covariance = a * a * g_tt, a * (b * g_tt + c * g_ty), b * b * g_tt + 2.0 * b * c * g_ty + c * c * g_yy
        d_covariance = compensated_backward(view, p, g, d_covariance)
        d_mean, d_log_scale, d_quat, rotation = project_backward(view, p, d_x, d_y, d_depth, d_covariance)
        colour = gather_rows(splats, chosen[first:], RED, 3)
        d_offset = shade_backward(sh, rows, p.offset, colour, (d_red, d_green, d_blue), d_sh, first)

        store_rows(d_means, first, 0, add(d_mean, d_offset))
        store_rows(d_log_scales, first, 0, d_log_scale)
        store_rows(d_quats, first, 0, d_quat)
        store(d_logit_opacities, first, g * sigmoid(-gather_rows(logit_opacities, rows, 0, 1)[0]))
        store_rows(d_screen, first, 0, (abs_x / _FALL, abs_y / _FALL) if absolute else (d_x, d_y))
        if len(d_rotation):
            store_rows(d_rotation, first, 0, rotation)
