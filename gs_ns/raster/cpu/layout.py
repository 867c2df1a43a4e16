"""How the CPU rasterizer's stages lay out the screen and the data that they pass on.

A *block* is the pixels of one SIMD vector. A *tile* is 8×8 blocks, so one int64 says which of them a splat
covers. A *splat* is a projected Gaussian, and a *pair* is a splat in a tile.
"""

import numpy as np

from gs_ns.raster.contract import MIN_ALPHA
from ns_common.native.kernel import inline
from ns_common.native.simd import LANES, Vec, log2_bound

BLOCK_WIDTH = 4
"""In pixels. A block is as nearly square as can be, so that a small splat wastes few lanes."""
BLOCK_HEIGHT = LANES // BLOCK_WIDTH
TILE_SIDE = 8
"""In blocks, so that a row of a tile's blocks is one byte of a mask."""
TILE_BLOCKS = TILE_SIDE * TILE_SIDE
TILE_WIDTH = TILE_SIDE * BLOCK_WIDTH
TILE_HEIGHT = TILE_SIDE * BLOCK_HEIGHT

# The columns of a splat, which fills one cache line. At (dx, dy) from its centre, with t = dx - SHEAR·dy,
# its alpha is OPACITY · 2^-(FALL_T·t² + FALL_Y·dy²). APEX is the dy of its rightmost point. LEFT, TOP,
# RIGHT and BOTTOM bound it in blocks, the last two exclusive. FIRST_PAIR, an int32, numbers its first pair.
SPLAT_SIZE = 16
X, Y, SHEAR, FALL_T, FALL_Y, OPACITY, APEX, LEFT, TOP, RIGHT, BOTTOM, RED, GREEN, BLUE, DEPTH, FIRST_PAIR = range(16)

# A pair's gradient is one cache line of sums over its pixels. With g the gradient of log alpha, they are
# g, g·t, g·dy, g·t², g·t·dy and g·dy², then the gradients of red, green, blue and depth, then if
# absgrad is wanted the absolute values of the gradient of the centre's x and y, over 2·ln 2.
MOMENTS = 12
MOMENTS_SIZE = 16

# The planes of the image, and of its gradient: red, green, blue, alpha and depth.
PLANES = 5
ALPHA_PLANE = 3
DEPTH_PLANE = 4

ROW_BITS = 32
"""A pair's sort key holds the splat's row in this many low bits, and the bits of its depth above them."""
ROW_MASK = (1 << ROW_BITS) - 1


@inline
def cutoff_exponent(opacity: Vec) -> Vec:
    """The exponent past which a splat's alpha is surely below MIN_ALPHA."""
    return log2_bound(opacity * (1 / MIN_ALPHA))


@inline
def tile_box(splats: np.ndarray, row: int) -> tuple[int, int, int, int]:
    """A splat's left, top, right and bottom, in tiles. Its pairs are numbered through those tiles row by row."""
    left, top = int(splats[row, LEFT]), int(splats[row, TOP])
    right, bottom = int(splats[row, RIGHT]) + TILE_SIDE - 1, int(splats[row, BOTTOM]) + TILE_SIDE - 1
    return left // TILE_SIDE, top // TILE_SIDE, right // TILE_SIDE, bottom // TILE_SIDE
