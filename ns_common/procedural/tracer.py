"""Draws a table of solids: sunlight with shadows, light from the sky, and a highlight."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from ns_common.camera import Camera
from ns_common.cpu.kernel import inline, parallel
from ns_common.procedural import shapes
from ns_common.procedural.textures import texture

Triple = tuple[float, float, float]

_SUN = (0.48, 0.36, 0.8)
_SUNLIGHT, _SKYLIGHT, _SKY = (1.0, 0.9, 0.72), (0.34, 0.4, 0.52), (0.42, 0.62, 0.95)
_SUBPIXELS = 2


def trace(
    solids: np.ndarray, camera: Camera
) -> tuple[UInt8[np.ndarray, "height width 3"], Float[np.ndarray, "height width"]]:
    """The photo and its z-depth, which is infinite where a pixel holds any sky."""
    fine = camera.scaled(_SUBPIXELS)
    samples = np.empty((fine.height, fine.width, 4), np.float32)
    _trace(fine.height, solids, np.ascontiguousarray(fine.centre), fine.rays(fine.pixel_centres()), samples)
    pixels: Any = (
        sum(samples[y::_SUBPIXELS, x::_SUBPIXELS] for y, x in np.ndindex(_SUBPIXELS, _SUBPIXELS)) / _SUBPIXELS**2
    )
    return np.rint(255 * pixels[..., :3].clip(0, 1) ** (1 / 2.2)).astype(np.uint8), pixels[..., 3]


@inline
def _at(row: np.ndarray, start: int, step: int = 1) -> Triple:
    return row[start], row[start + step], row[start + 2 * step]


@inline
def _dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _along(origin: Triple, direction: Triple, distance: float) -> Triple:
    return origin[0] + distance * direction[0], origin[1] + distance * direction[1], origin[2] + distance * direction[2]


@inline
def _unit(a: Triple) -> Triple:
    return _along((0.0, 0.0, 0.0), a, 1 / math.sqrt(_dot(a, a)))


@inline
def _transformed(solid: np.ndarray, a: Triple, row: int, column: int) -> Triple:
    """`a` times TO_LOCAL, or with the strides swapped, times its transpose."""
    start = shapes.TO_LOCAL
    return (
        _dot(_at(solid, start, column), a),
        _dot(_at(solid, start + row, column), a),
        _dot(_at(solid, start + 2 * row, column), a),
    )


@inline
def _enter(kind: float, origin: Triple, direction: Triple) -> tuple[float, Triple]:
    """Where a ray enters a unit shape, and the normal there. Each shape is slabs and a quadric, intersected."""
    enter, leave, normal = -math.inf, math.inf, (0.0, 0.0, 1.0)
    round_axes = 3 if kind == shapes.SPHERE else 2 if kind == shapes.CYLINDER else 0
    if round_axes:
        o, d = (
            (origin[0], origin[1], origin[2] * (round_axes - 2)),
            (direction[0], direction[1], direction[2] * (round_axes - 2)),
        )
        a, b = _dot(d, d), _dot(o, d)
        discriminant = b * b - a * (_dot(o, o) - 1)
        if discriminant <= 0:
            return math.inf, normal
        enter, leave = (-b - math.sqrt(discriminant)) / a, (-b + math.sqrt(discriminant)) / a
        normal = _along(o, d, enter)
    for axis in range(round_axes, 3):
        side = math.copysign(1.0, direction[axis])
        near, far = (-side - origin[axis]) / direction[axis], (side - origin[axis]) / direction[axis]
        leave = min(leave, far)
        if near > enter:
            enter, normal = near, (-side * (axis == 0), -side * (axis == 1), -side * (axis == 2))
    return (enter if 0 < enter < leave else math.inf), normal


@inline
def _first_hit(solids: np.ndarray, origin: Triple, direction: Triple) -> tuple[float, int, Triple]:
    nearest, which, normal = math.inf, -1, (0.0, 0.0, 1.0)
    for index in range(len(solids)):
        solid = solids[index]
        offset = _along(origin, _at(solid, shapes.CENTRE), -1.0)
        if _dot(offset, offset) - _dot(offset, direction) ** 2 > solid[shapes.RADIUS2]:
            continue
        distance, local = _enter(
            solid[shapes.KIND], _transformed(solid, offset, 3, 1), _transformed(solid, direction, 3, 1)
        )
        if distance < nearest:
            nearest, which, normal = distance, index, _transformed(solid, local, 1, 3)
    return nearest, which, _unit(normal)


@parallel
def _trace(y: int, solids: np.ndarray, centre: np.ndarray, rays: np.ndarray, samples: np.ndarray) -> None:
    for x in range(rays.shape[1]):
        ray = _at(rays[y, x], 0)
        direction = _unit(ray)
        distance, which, normal = _first_hit(solids, _at(centre, 0), direction)
        samples[y, x, 3] = distance / math.sqrt(_dot(ray, ray))
        if which < 0:
            for channel in range(3):
                samples[y, x, channel] = _SKY[channel] + (1 - _SKY[channel]) * (1 - abs(direction[2])) ** 8
            continue
        solid, point = solids[which], _along(_at(centre, 0), direction, distance)
        sun = max(0.0, _dot(normal, _SUN))
        if sun > 0 and _first_hit(solids, _along(point, normal, 1e-4), _SUN)[1] >= 0:
            sun = 0.0
        highlight = solid[shapes.GLOSS] * sun * max(0.0, _dot(normal, _unit(_along(_SUN, direction, -1.0)))) ** 48
        u, v, w = _along((0.37, 0.21, 0.13), point, solid[shapes.FREQUENCY])
        share, brightness = texture(int(solid[shapes.PATTERN]), u, v, w)
        for channel in range(3):
            albedo = (1 - share) * solid[shapes.FIRST_COLOUR + channel] + share * solid[shapes.SECOND_COLOUR + channel]
            light = sun * _SUNLIGHT[channel] + (0.75 + 0.25 * normal[2]) * _SKYLIGHT[channel]
            samples[y, x, channel] = brightness * albedo * light + highlight
