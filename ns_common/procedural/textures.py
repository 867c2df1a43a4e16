"""Solid textures: how much of a material's second colour a point has."""

import math

from ns_common.native.kernel import inline
from ns_common.procedural.shapes import BRICKS, MARBLE, STRIPES, TILES, WOOD


@inline
def _random(x: int, y: int, z: int) -> float:
    """Hashes a lattice point to a number from 0 to 1."""
    bits = (x * 374761393 + y * 668265263 + z * 1274126177) & 0xFFFFFFFF
    bits = ((bits ^ bits >> 13) * 1103515245) & 0xFFFFFFFF
    return (bits ^ bits >> 16) / 0xFFFFFFFF


@inline
def _smoothstep(t: float) -> float:
    t = min(1.0, max(0.0, t))
    return t * t * (3 - 2 * t)


@inline
def noise(x: float, y: float, z: float) -> float:
    """Sums three octaves of value noise, to a number from 0 to 1."""
    total, share = 0.0, 4 / 7
    for _ in range(3):
        i, j, k = math.floor(x), math.floor(y), math.floor(z)
        u, v, w = _smoothstep(x - i), _smoothstep(y - j), _smoothstep(z - k)
        for corner in range(8):
            a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
            total += (
                share * _random(i + a, j + b, k + c) * (u if a else 1 - u) * (v if b else 1 - v) * (w if c else 1 - w)
            )
        x, y, z, share = 2.1 * x + 5.2, 2.1 * y + 1.3, 2.1 * z + 9.7, share / 2
    return total


@inline
def _joint(t: float, width: float) -> float:
    """Draws the joints between tiles: it is 1 on whole numbers, and 0 from `width` away."""
    return 1 - _smoothstep(abs(t - math.floor(t + 0.5)) / width)


@inline
def texture(pattern: int, x: float, y: float, z: float) -> tuple[float, float]:
    """Gives the share of the second colour at a point, and a factor of brightness."""
    grain = noise(2 * x, 2 * y, 2 * z)
    if pattern == MARBLE:
        return (1 - abs(math.sin(2 * (x + y + z) + 9 * grain))) ** 2, 1.0
    if pattern == STRIPES:
        return _smoothstep(
            0.5 + 2 * math.sin(2 * math.pi * z + 2 * math.sin(3 * x) * math.cos(3 * y))
        ), 0.85 + 0.3 * grain
    if pattern == WOOD:
        return 0.5 + 0.5 * math.sin(9 * y + 3 * z + 7 * grain), 0.8 + 0.4 * _random(0, math.floor(y), 0)
    if pattern == TILES:
        column, row = math.floor(x), math.floor(y)
        shade = (0.6 + 0.3 * _random(column, row, 0) + 0.4 * grain) * (1 - 0.6 * max(_joint(x, 0.06), _joint(y, 0.06)))
        return float((column + row) & 1), shade
    if pattern == BRICKS:
        course = math.floor(2 * z)
        along = x + y + course / 2
        mortar = max(_joint(along, 0.07), _joint(2 * z, 0.14))
        return mortar, 0.45 + 0.5 * _random(math.floor(along), course, 0) + 0.5 * grain
    return _smoothstep(3 * grain - 1), 1.0
