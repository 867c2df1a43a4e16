"""A still life on a table in a walled courtyard, photographed from all round."""

import colorsys

import numpy as np
import torch

from ns_common.camera import Camera, look_at
from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.procedural import shapes
from ns_common.procedural.shapes import BOX, CYLINDER, SPHERE, Material, solid
from ns_common.procedural.tracer import trace

_WALL = 4.5
"""The walls stand so many metres from the table's centre, well behind the cameras."""
_TABLE_TOP = 0.7
"""The table's top is so many metres above the floor."""
_FOCAL = 0.9
"""The focal length is so many image widths, which is about a phone's."""
_POINTS = 12_000
"""The capture has at most so many sparse points, about as many as SfM finds in a small scene."""
_SMOOTH = 0.03
"""A pixel gives a point only if depth changes by less than this share across it. On an edge it would float."""


def courtyard(rng: np.random.Generator) -> np.ndarray:
    """Builds the scene's table of solids. The objects' colours and sizes are random."""

    def glaze(hue: float, pattern: int) -> Material:
        return Material(pattern, rng.uniform(3, 5), colorsys.hsv_to_rgb(hue % 1, 0.92, 0.62), (0.8, 0.74, 0.6), 0.6)

    bricks = Material(shapes.BRICKS, 1.5, (0.5, 0.2, 0.11), (0.62, 0.57, 0.5))
    wood = Material(shapes.WOOD, 3.0, (0.42, 0.22, 0.08), (0.27, 0.12, 0.04), 0.15)
    stone = Material(shapes.MARBLE, 1.6, (0.7, 0.67, 0.6), (0.25, 0.27, 0.3), 0.2)
    leaves = Material(shapes.SPECKLE, 3.5, (0.02, 0.09, 0.015), (0.2, 0.38, 0.06))
    solids = [
        solid(BOX, (0, 0, -0.1), (_WALL, _WALL, 0.1), Material(shapes.TILES, 1.4, (0.6, 0.52, 0.4), (0.2, 0.26, 0.3))),
        solid(CYLINDER, (0, 0, _TABLE_TOP - 0.04), (1.05, 1.05, 0.04), wood),
        solid(CYLINDER, (0, 0, 0.31), (0.3, 0.3, 0.31), stone),
        solid(CYLINDER, (0, 0, _TABLE_TOP + 0.12), (0.16, 0.16, 0.12), stone),
        solid(SPHERE, (0, 0, _TABLE_TOP + 0.5), (0.29, 0.29, 0.29), glaze(0.58, shapes.MARBLE)),
    ]
    for x, y in (1, 0), (0, 1), (-1, 0), (0, -1):
        solids.append(solid(BOX, (_WALL * x, _WALL * y, 1.5), (0.1, _WALL, 1.5), bricks, np.arctan2(y, x)))
    hue = rng.random()
    for index, angle in enumerate(np.linspace(0, 2 * np.pi, 7, endpoint=False)):
        x, y, width = np.cos(angle), np.sin(angle), rng.uniform(0.12, 0.17)
        height = width * (1 if index % 3 == 0 else rng.uniform(0.8, 1.6))
        material = glaze(hue + index / 7, (shapes.STRIPES, shapes.MARBLE)[index % 2])
        solids.append(
            solid(index % 3, (0.7 * x, 0.7 * y, _TABLE_TOP + height), (width, width, height), material, rng.random())
        )
        solids.append(solid(CYLINDER, (3.7 * x, 3.7 * y, 0.25), (0.3, 0.3, 0.25), glaze(0.05, shapes.STRIPES)))
        solids.append(solid(SPHERE, (3.7 * x, 3.7 * y, 0.9), (0.45, 0.45, rng.uniform(0.45, 0.7)), leaves))
    return np.stack(solids)


def photograph(views: int = 56, width: int = 400, height: int = 300, turn: float = 1.0, seed: int = 0) -> Capture:
    """Photographs the courtyard along a wavy orbit, of which `turn` is the share that is walked.

    The sparse points lie on surfaces that the photos show, as SfM's would.
    """
    rng = np.random.default_rng(seed)
    solids = courtyard(rng)
    cameras, photos, points, colours = [], [], [], []
    for angle in np.linspace(0, 2 * np.pi * turn, views, endpoint=False):
        radius = 2.7 + 0.2 * np.cos(3 * angle)
        eye = np.array([radius * np.cos(angle), radius * np.sin(angle), 1.85 + 0.3 * np.sin(5 * angle)])
        pose = look_at(eye, np.array([0, 0, _TABLE_TOP + 0.1]))
        camera = Camera(pose, _FOCAL * width, _FOCAL * width, width / 2, height / 2, width, height)
        pixels, depth = trace(solids, camera)
        with np.errstate(invalid="ignore"):
            smooth = np.hypot(*np.gradient(depth)) < _SMOOTH * depth
        count = min(_POINTS // views, width * height // 20)
        y, x = rng.permutation(np.argwhere(smooth & np.isfinite(depth)))[:count].T
        cameras.append(camera)
        photos.append(Photo(torch.from_numpy(pixels)))
        points.append(camera.centre + depth[y, x, None] * camera.rays(np.stack([x, y], 1) + 0.5))
        colours.append(pixels[y, x])
    names = [f"{index:04d}.png" for index in range(views)]
    return Capture(cameras, photos, np.concatenate(points).astype(np.float32), np.concatenate(colours), names)
