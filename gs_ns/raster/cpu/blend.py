"""Blends each tile's splats front to back (equation 3), a block of pixels at a time.

A pixel *ends* when it saturates, and then keeps its transmittance, negated. `touched` records for each pair the
blocks that it changed, so that the backward pass visits no others.
"""

import numpy as np

from gs_ns.raster.contract import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE
from gs_ns.raster.cpu.layout import (
    ALPHA_PLANE,
    BLOCK_HEIGHT,
    BLOCK_WIDTH,
    BLUE,
    BOTTOM,
    DEPTH,
    DEPTH_PLANE,
    FALL_T,
    FALL_Y,
    GREEN,
    OPACITY,
    PLANES,
    RED,
    ROW_MASK,
    SHEAR,
    SPLAT_SIZE,
    TILE_BLOCKS,
    TILE_HEIGHT,
    TILE_SIDE,
    TILE_WIDTH,
    X,
    Y,
    cutoff_exponent,
)
from ns_common.native.addressing import gather_rows, load, prefetch, push_bytes, stack, store
from ns_common.native.kernel import inline, parallel
from ns_common.native.simd import (
    LANES,
    Mask,
    Vec,
    any_lane,
    ceil,
    exp2,
    fill,
    floor,
    lowest_bit,
    maximum,
    minimum,
    power_of_two,
    sqrt,
    where,
)

# The centre of each pixel of a tile, block by block.
_BLOCK, _LANE = np.divmod(np.arange(TILE_BLOCKS * LANES), LANES)
_PIXEL_X = (_BLOCK % TILE_SIDE * BLOCK_WIDTH + _LANE % BLOCK_WIDTH + 0.5).astype(np.float32)
_PIXEL_Y = (_BLOCK // TILE_SIDE * BLOCK_HEIGHT + _LANE // BLOCK_WIDTH + 0.5).astype(np.float32)

_STATE = PLANES * LANES
"""The numbers that a block keeps while it is blended. The alpha plane holds its transmittance until the end."""
_SHAPE_COLUMNS = BOTTOM + 1
"""The leading columns of a splat, which say what it covers."""
_LOWEST_EXPONENT = -30.0
"""A floor on alpha's base-2 exponent, far below MIN_ALPHA, which keeps exp2 in its range."""

Shape = tuple[Vec, Vec, Vec, Vec, Vec, Vec]
"""A splat's x and y within the tile, its SHEAR, its FALL_T and FALL_Y negated, and its OPACITY."""


@inline
def tile_window(tile: int, image: np.ndarray) -> tuple[int, int, int, int]:
    """The left, top, width and height of the part of a tile that is in the image, in pixels."""
    columns = (image.shape[2] + TILE_WIDTH - 1) // TILE_WIDTH
    left, top = tile % columns * TILE_WIDTH, tile // columns * TILE_HEIGHT
    return left, top, min(TILE_WIDTH, image.shape[2] - left), min(TILE_HEIGHT, image.shape[1] - top)


@inline
def block_and_lane(x: int, y: int) -> tuple[int, int]:
    """Where a tile's pixel lies among its blocks."""
    return y // BLOCK_HEIGHT * TILE_SIDE + x // BLOCK_WIDTH, y % BLOCK_HEIGHT * BLOCK_WIDTH + x % BLOCK_WIDTH


@inline
def first_transmittance(block: int, width: int, height: int) -> Vec:
    """A block's transmittance before any splat. It is 1, but pixels outside the image have already ended."""
    return where((load(_PIXEL_X, block * LANES) < width) & (load(_PIXEL_Y, block * LANES) < height), 1.0, -1.0)


@inline
def splat_shape(splats: np.ndarray, row: int, left: int, top: int) -> Shape:
    splat = splats[row]
    x, y = fill(splat[X]) - left, fill(splat[Y]) - top
    return x, y, fill(splat[SHEAR]), -fill(splat[FALL_T]), -fill(splat[FALL_Y]), fill(splat[OPACITY])


@inline
def splat_values(splats: np.ndarray, row: int) -> tuple[Vec, Vec, Vec, Vec]:
    """What a splat adds to a pixel: red, green, blue and depth."""
    splat = splats[row]
    return fill(splat[RED]), fill(splat[GREEN]), fill(splat[BLUE]), fill(splat[DEPTH])


@inline
def blend_step(shape: Shape, block: int, before: Vec) -> tuple[Vec, Vec, Vec, Mask, Vec, Vec]:
    """Blends a splat over a block. Returns t, dy, alpha, the pixels met, its weight, and the new transmittance."""
    x, y, shear, fall_t, fall_y, opacity = shape
    dy = load(_PIXEL_Y, block * LANES) - y
    t = load(_PIXEL_X, block * LANES) - x - shear * dy
    alpha = minimum(opacity * exp2(maximum(fall_t * t * t + fall_y * dy * dy, _LOWEST_EXPONENT)), MAX_ALPHA)
    meets = (alpha >= MIN_ALPHA) & (before > 0.0)
    weight = where(meets, alpha * before, 0.0)
    after = before - weight
    goes_on = after > MIN_TRANSMITTANCE
    return t, dy, alpha, meets, where(goes_on, weight, 0.0), where(goes_on, after, -abs(before))


@inline
def _cover(splats: np.ndarray, rows: np.ndarray, left: int, top: int, covers: np.ndarray) -> None:
    """Writes the blocks that each of a vector of splats' ellipses crosses, as a byte for each row of blocks."""
    x, y, shear, fall_t, fall_y, opacity, apex, box_left, box_top, box_right, box_bottom = gather_rows(
        splats, rows, 0, _SHAPE_COLUMNS
    )
    cutoff, stretch = cutoff_exponent(opacity), 1.0 / fall_t
    x = x - left
    lowest, highest = maximum(box_left - left // BLOCK_WIDTH, 0.0), minimum(box_right - left // BLOCK_WIDTH, TILE_SIDE)
    for row in range(top // BLOCK_HEIGHT + TILE_SIDE - 1, top // BLOCK_HEIGHT - 1, -1):
        above = (row * BLOCK_HEIGHT + 0.5) - y
        below = above + (BLOCK_HEIGHT - 1)
        dy_left, dy_right = minimum(maximum(-apex, above), below), minimum(maximum(apex, above), below)
        left2 = (cutoff - fall_y * dy_left * dy_left) * stretch
        right2 = (cutoff - fall_y * dy_right * dy_right) * stretch
        start = maximum(floor((x + shear * dy_left - sqrt(left2) + 0.5) * (1 / BLOCK_WIDTH)), lowest)
        stop = minimum(ceil((x + shear * dy_right + sqrt(right2) - 0.5) * (1 / BLOCK_WIDTH) + 1e-3), highest)
        some = (left2 >= 0.0) & (stop > start) & (box_top <= row) & (box_bottom > row)
        push_bytes(covers, where(some, power_of_two(stop) - power_of_two(start), 0.0))


@inline
def _blend_splat(state: np.ndarray, shape: Shape, values: tuple[Vec, Vec, Vec, Vec], blocks: int) -> tuple[int, int]:
    """Blends a splat over `blocks`. Returns those that it changed, and those in which every pixel has now ended."""
    changed = ended = 0
    while blocks:
        block = lowest_bit(blocks)
        blocks &= blocks - 1
        at = block * _STATE
        _, _, _, meets, weight, after = blend_step(shape, block, load(state, at + ALPHA_PLANE * LANES))
        store(state, at + ALPHA_PLANE * LANES, after)
        for plane, value in (0, values[0]), (1, values[1]), (2, values[2]), (DEPTH_PLANE, values[3]):
            store(state, at + plane * LANES, load(state, at + plane * LANES) + weight * value)
        changed |= int(any_lane(meets)) << block
        ended |= int(not any_lane(after > 0.0)) << block
    return changed, ended


@parallel
def blend(
    tile: int,
    splats: np.ndarray,
    keys: np.ndarray,
    starts: np.ndarray,
    background: np.ndarray,
    image: np.ndarray,
    touched: np.ndarray,
) -> None:
    """Writes the tile's part of `image` and of `touched`."""
    left, top, width, height = tile_window(tile, image)
    state = stack(np.float32, TILE_BLOCKS, _STATE)
    rows, covers = stack(np.int64, 1, LANES)[0], stack(np.int64, 1, LANES)[0]
    alive = 0
    for block in range(TILE_BLOCKS):
        transmittance = first_transmittance(block, width, height)
        alive |= int(any_lane(transmittance > 0.0)) << block
        for plane in range(PLANES):
            store(state, block * _STATE + plane * LANES, transmittance if plane == ALPHA_PLANE else fill(0.0))

    end = starts[tile + 1]
    touched[starts[tile] : end] = 0
    for first in range(starts[tile], end, LANES):
        for lane in range(LANES):
            rows[lane] = keys[min(first + lane, end - 1)] & ROW_MASK
            prefetch(splats, (keys[min(first + LANES + lane, end - 1)] & ROW_MASK) * SPLAT_SIZE)
        _cover(splats, rows, left, top, covers)
        open_blocks = alive  # Read once for the whole vector, so that no splat waits for the one before it.
        for lane in range(min(LANES, end - first)):
            blocks = covers[lane] & open_blocks
            if blocks:
                shape, values = splat_shape(splats, rows[lane], left, top), splat_values(splats, rows[lane])
                touched[first + lane], ended = _blend_splat(state, shape, values, blocks)
                alive &= ~ended
        if not alive:
            break

    for block in range(TILE_BLOCKS):
        at = block * _STATE
        transmittance = abs(load(state, at + ALPHA_PLANE * LANES))
        for plane in range(3):
            store(state, at + plane * LANES, load(state, at + plane * LANES) + transmittance * background[plane])
        store(state, at + ALPHA_PLANE * LANES, 1.0 - transmittance)
        store(
            state, at + DEPTH_PLANE * LANES, load(state, at + DEPTH_PLANE * LANES) / maximum(1.0 - transmittance, 1e-10)
        )
    for y in range(height):
        for x in range(width):
            block, lane = block_and_lane(x, y)
            for plane in range(PLANES):
                image[plane, top + y, left + x] = state[block, plane * LANES + lane]
