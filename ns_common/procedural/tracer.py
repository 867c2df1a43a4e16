"""A ray tracer for a table of solids, with sunlight and shadows, light from the sky, and a highlight."""

import math
from itertools import product

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from ns_common.camera import Camera
from ns_common.native.kernel import inline, jobs_for, parallel
from ns_common.procedural import shapes
from ns_common.procedural.pictures import Pictures, look_up, stack_pictures
from ns_common.procedural.textures import noise, texture

Triple = tuple[float, float, float]

_SUN = (0.48, 0.36, 0.8)
"""This unit vector points at the sun, which is high enough to reach over walls."""
_SUNLIGHT = (1.0, 0.9, 0.72)
"""This is the sun's light on a surface that faces it, in linear RGB."""
_SKYLIGHT = (0.34, 0.4, 0.52)
"""This is the sky's light on a surface that faces up, in linear RGB. It keeps shadows from being black."""
_SKY = (0.42, 0.62, 0.95)
"""This is the sky's colour overhead, in linear RGB. It pales towards the horizon."""
_SUBPIXELS = 2
"""A pixel is the mean of so many samples along each axis, which smooths edges."""
_TILE = 32
"""One job traces a square of so many samples a side, against only the solids that may touch it."""
_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
"""These are the corners of the box round a unit shape."""
_NO_PICTURES = stack_pictures([])


def trace(
    solids: np.ndarray, camera: Camera, pictures: Pictures = _NO_PICTURES, shadows: bool = True
) -> tuple[UInt8[np.ndarray, "height width 3"], Float[np.ndarray, "height width"]]:
    """Gives the photo and its z-depth, which is infinite where a pixel holds any sky."""
    fine = camera.scaled(_SUBPIXELS)
    tiles, members = np.nonzero(_tiles_touched(solids, fine))
    count = jobs_for(fine.height, _TILE) * jobs_for(fine.width, _TILE)
    to_rays = fine.pose[:3, :3] @ np.linalg.inv(fine.intrinsics)
    samples = np.empty((fine.height, fine.width, 4), np.float32)
    lists = np.searchsorted(tiles, np.arange(count + 1)), members.copy(), np.arange(len(solids) * shadows)
    _trace(count, solids, *lists, pictures, np.ascontiguousarray(fine.centre), to_rays, samples)
    pixels = cv2.resize(samples, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return np.rint(255 * pixels[..., :3].clip(0, 1) ** (1 / 2.2)).astype(np.uint8), pixels[..., 3]


def _tiles_touched(solids: np.ndarray, camera: Camera) -> Bool[np.ndarray, "tiles solids"]:
    """Says which solids may show in each tile. One cannot if its box lies wholly beyond one of the tile's sides."""
    corners = _CORNERS @ np.linalg.inv(shapes.to_local(solids)).transpose(0, 2, 1) + solids[:, None, :3]
    x, y, z = np.moveaxis((corners - camera.centre) @ camera.pose[:3, :3] @ camera.intrinsics.T, -1, 0)

    def touched(along: np.ndarray, size: int) -> np.ndarray:
        past = along - np.arange(0, size + _TILE, _TILE)[:, None, None] * z
        return (past[:-1] > 0).any(-1) & (past[1:] < 0).any(-1) & (z > 0).any(-1)

    return (touched(y, camera.height)[:, None] & touched(x, camera.width)).reshape(-1, len(solids))


@inline
def _at(row: np.ndarray, start: int, step: int = 1) -> Triple:
    """Reads three numbers from a row."""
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
    """Multiplies `a` by the solid's TO_LOCAL or, with the strides swapped, by its transpose."""
    start = shapes.TO_LOCAL
    return (
        _dot(_at(solid, start, column), a),
        _dot(_at(solid, start + row, column), a),
        _dot(_at(solid, start + 2 * row, column), a),
    )


@inline
def _intersect(kind: float, origin: Triple, direction: Triple) -> tuple[float, Triple]:
    """Finds where a ray enters a unit shape, and the normal there. A shape is a quadric cut by slabs."""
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
def _first_hit(solids: np.ndarray, among: np.ndarray, origin: Triple, direction: Triple) -> tuple[float, int, Triple]:
    """Gives the distance to the nearest solid on a ray, its index or -1 for none, and its normal there."""
    nearest, which, normal = math.inf, -1, (0.0, 0.0, 1.0)
    for place in range(len(among)):
        solid = solids[among[place]]
        offset = _along(origin, _at(solid, shapes.CENTRE), -1.0)
        if _dot(offset, offset) - _dot(offset, direction) ** 2 > solid[shapes.RADIUS2]:
            continue
        distance, local = _intersect(
            solid[shapes.KIND], _transformed(solid, offset, 3, 1), _transformed(solid, direction, 3, 1)
        )
        if distance >= nearest:
            continue
        x, y, z = _along((0.0, 0.0, 0.0), _along(origin, direction, distance), solid[shapes.HOLES])
        if solid[shapes.HOLES] == 0 or noise(x, y, z) > 0.5:
            nearest, which, normal = distance, among[place], _transformed(solid, local, 1, 3)
    return nearest, which, _unit(normal)


@inline
def _surface_colour(
    solid: np.ndarray, pictures: np.ndarray, point: Triple, normal: Triple, width: float
) -> tuple[Triple, float]:
    """Gives each channel's share of the second colour, and a factor of brightness, over a spot of this width."""
    pattern, frequency = int(solid[shapes.PATTERN]), solid[shapes.FREQUENCY]
    x, y, z = _along((0.37, 0.21, 0.13), point, frequency)
    if pattern < shapes.FIRST_PICTURE:
        share, brightness = texture(pattern, x, y, z)
        return (share, share, share), brightness
    across, along, up = abs(normal[0]), abs(normal[1]), abs(normal[2])
    u, v = (x, y) if up > max(across, along) else (y, z) if across > along else (x, z)
    return look_up(pictures[pattern - shapes.FIRST_PICTURE], u, v, width * frequency), 1.0


@parallel
def _trace(
    tile: int,
    solids: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    casters: np.ndarray,
    pictures: np.ndarray,
    centre: np.ndarray,
    to_rays: np.ndarray,
    samples: np.ndarray,
) -> None:
    """Writes the linear colour and the z-depth of one tile's samples.

    The solids that may touch it are `members[starts[tile] : starts[tile + 1]]`, and `casters` cast shadows.
    """
    height, width, _ = samples.shape
    top, left = divmod(tile, (width + _TILE - 1) // _TILE)
    among, spread = (
        members[starts[tile] : starts[tile + 1]],
        math.sqrt(_dot(_at(to_rays[:, 0], 0), _at(to_rays[:, 0], 0))),
    )
    for y in range(top * _TILE, min(height, (top + 1) * _TILE)):
        for x in range(left * _TILE, min(width, (left + 1) * _TILE)):
            pixel = x + 0.5, y + 0.5, 1.0
            ray = _dot(_at(to_rays[0], 0), pixel), _dot(_at(to_rays[1], 0), pixel), _dot(_at(to_rays[2], 0), pixel)
            direction = _unit(ray)
            distance, which, normal = _first_hit(solids, among, _at(centre, 0), direction)
            samples[y, x, 3] = distance / math.sqrt(_dot(ray, ray))
            if which < 0:
                for channel in range(3):
                    samples[y, x, channel] = _SKY[channel] + (1 - _SKY[channel]) * (1 - abs(direction[2])) ** 8
                continue
            solid, point = solids[which], _along(_at(centre, 0), direction, distance)
            sun, facing = max(0.0, _dot(normal, _SUN)), -_dot(normal, direction)
            if sun > 0 and _first_hit(solids, casters, _along(point, normal, 1e-4), _SUN)[1] >= 0:
                sun = 0.0
            shine = (0.0, 0.0, 0.0)
            if solid[shapes.GLOSS] > 0:
                glint = sun * max(0.0, _dot(normal, _unit(_along(_SUN, direction, -1.0)))) ** 48
                shine = glint, glint, glint
                if len(pictures):  # The first picture is what glossy things mirror.
                    u, v, w = _along(direction, normal, 2 * facing)
                    shine = _along(shine, look_up(pictures[0], u + v / 2, w, 0.01), 0.3)
            shares, brightness = _surface_colour(
                solid, pictures, point, normal, spread * distance / math.sqrt(abs(facing) + 0.01)
            )
            for channel in range(3):
                first, second = solid[shapes.FIRST_COLOUR + channel], solid[shapes.SECOND_COLOUR + channel]
                light = sun * _SUNLIGHT[channel] + (0.75 + 0.25 * normal[2]) * _SKYLIGHT[channel]
                albedo = first + shares[channel] * (second - first)
                samples[y, x, channel] = brightness * albedo * light + solid[shapes.GLOSS] * shine[channel]
