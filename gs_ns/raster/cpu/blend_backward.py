"""The blend's gradient, as moments for each pair.

It runs front to back, as the blend did. With s a splat's values weighted by their gradients, a pixel keeps
the sum of weight·s over all that lies behind, the background included; then d/d(alpha) is
transmittance·s - behind/(1 - alpha).
"""

import numpy as np

from gs_ns.raster.contract import MAX_ALPHA, MIN_ALPHA
from gs_ns.raster.cpu.blend import (
    blend_step,
    block_and_lane,
    first_transmittance,
    splat_shape,
    splat_values,
    tile_window,
)
from gs_ns.raster.cpu.layout import (
    ALPHA_PLANE,
    DEPTH_PLANE,
    FIRST_PAIR,
    MOMENTS_SIZE,
    PLANES,
    ROW_MASK,
    SPLAT_SIZE,
    TILE_BLOCKS,
    TILE_HEIGHT,
    TILE_WIDTH,
    tile_box,
)
from ns_common.native.addressing import load, prefetch, stack, store, store_sums
from ns_common.native.kernel import inline, parallel
from ns_common.native.simd import LANES, fill, lowest_bit, where

# Offsets into a block's state, which starts with the gradients of red, green and blue.
_D_DEPTH = 3 * LANES
"""The gradient of the depth before it is divided by alpha."""
_BEHIND = 4 * LANES
"""The sum of weight·s over all that is not yet blended."""
_TRANSMITTANCE = 5 * LANES
_STATE = 6 * LANES
"""The size of a block's state."""
_LOOK_AHEAD = 8
"""How many pairs ahead a splat is prefetched."""


@inline
def _start(state: np.ndarray, image: np.ndarray, d_image: np.ndarray, tile: int) -> None:
    """Fills a tile's state from the finished image and its gradient."""
    left, top, width, height = tile_window(tile, image)
    state[:] = 0
    for block in range(TILE_BLOCKS):
        store(state, block * _STATE + _TRANSMITTANCE, first_transmittance(block, width, height))
    for y in range(top, top + height):
        for x in range(left, left + width):
            block, lane = block_and_lane(x - left, y - top)
            behind = np.float32(0)
            for plane in range(3):
                state[block, plane * LANES + lane] = d_image[plane, y, x]
                behind += d_image[plane, y, x] * image[plane, y, x]
            if len(d_image) == PLANES:
                alpha, depth = image[ALPHA_PLANE, y, x], image[DEPTH_PLANE, y, x]
                d_summed = d_image[DEPTH_PLANE, y, x] / max(alpha, np.float32(MIN_ALPHA))
                state[block, _D_DEPTH + lane] = d_summed
                behind += d_summed * depth - d_image[ALPHA_PLANE, y, x] * (np.float32(1) - alpha)
            state[block, _BEHIND + lane] = behind


@parallel
def blend_backward(
    tile: int,
    splats: np.ndarray,
    splat_bits: np.ndarray,
    keys: np.ndarray,
    starts: np.ndarray,
    touched: np.ndarray,
    image: np.ndarray,
    d_image: np.ndarray,
    moments: np.ndarray,
    drawn: np.ndarray,
    shown: np.ndarray,
    absolute: bool,
) -> None:
    """Writes the moments of each of the tile's pairs that drew anything.

    It marks those pairs in `drawn`, and their splats in `shown`. `d_image` has the image's three colour planes, or
    all its planes.
    """
    left, top, _, _ = tile_window(tile, image)
    state = stack(np.float32, TILE_BLOCKS, _STATE)
    _start(state, image, d_image, tile)
    end = starts[tile + 1]
    for index in range(starts[tile], end):
        ahead = min(index + _LOOK_AHEAD, end - 1)
        prefetch(splats, (keys[ahead] & ROW_MASK) * SPLAT_SIZE if touched[ahead] else 0)
        blocks = touched[index]
        if not blocks:
            continue
        row = keys[index] & ROW_MASK
        box_left, box_top, box_right, _ = tile_box(splats, row)
        pair = splat_bits[row, FIRST_PAIR] + (top // TILE_HEIGHT - box_top) * (box_right - box_left)
        pair += left // TILE_WIDTH - box_left
        prefetch(moments, pair * MOMENTS_SIZE)
        shape = splat_shape(splats, row, left, top)
        red, green, blue, depth = splat_values(splats, row)
        g = g_t = g_y = g_tt = g_ty = g_yy = d_red = d_green = d_blue = d_depth = abs_x = abs_y = fill(0.0)
        while blocks:
            block = lowest_bit(blocks)
            blocks &= blocks - 1
            at = block * _STATE
            t, dy, alpha, _, weight, after = blend_step(shape, block, load(state, at + _TRANSMITTANCE))
            r, gr, b, z = (
                load(state, at),
                load(state, at + LANES),
                load(state, at + 2 * LANES),
                load(state, at + _D_DEPTH),
            )
            own = weight * (r * red + gr * green + b * blue + z * depth)
            behind = load(state, at + _BEHIND) - own
            store(state, at + _TRANSMITTANCE, after)
            store(state, at + _BEHIND, behind)
            d_log_alpha = where((weight > 0.0) & (alpha < MAX_ALPHA), own - behind * (alpha / (1.0 - alpha)), 0.0)
            by_t, by_y = d_log_alpha * t, d_log_alpha * dy
            g, g_t, g_y = g + d_log_alpha, g_t + by_t, g_y + by_y
            g_tt, g_ty, g_yy = g_tt + by_t * t, g_ty + by_t * dy, g_yy + by_y * dy
            d_red, d_green, d_blue = d_red + weight * r, d_green + weight * gr, d_blue + weight * b
            d_depth += weight * z
            if absolute:
                abs_x, abs_y = (
                    abs_x + abs(shape[3] * by_t),
                    abs_y + abs(shape[4] * by_y - shape[2] * shape[3] * by_t),
                )
        store_sums(
            moments,
            pair * MOMENTS_SIZE,
            (g, g_t, g_y, g_tt, g_ty, g_yy, d_red, d_green, d_blue, d_depth, abs_x, abs_y),
        )
        drawn[pair] = shown[row] = 1
