"""A scene is a table of solids, each a unit shape moved, turned and stretched, with a solid texture."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ns_common.rendering import Colour

SPHERE, BOX, CYLINDER = range(3)
MARBLE, STRIPES, TILES, WOOD, BRICKS, SPECKLE = range(6)

# The columns of the table. TO_LOCAL starts a 3×3 matrix, row by row.
CENTRE, TO_LOCAL, RADIUS2, KIND, PATTERN, FREQUENCY, GLOSS, FIRST_COLOUR, SECOND_COLOUR = (
    0,
    3,
    12,
    13,
    14,
    15,
    16,
    17,
    20,
)


@dataclass(frozen=True)
class Material:
    pattern: int
    frequency: float
    first: Colour
    second: Colour
    gloss: float = 0.0


def solid(
    kind: int,
    centre: tuple[float, float, float],
    half_sizes: tuple[float, float, float],
    material: Material,
    yaw: float = 0.0,
) -> np.ndarray:
    to_local = Rotation.from_euler("z", -yaw).as_matrix() / np.array(half_sizes)[:, None]
    radius2 = max(half_sizes) ** 2 if kind == SPHERE else np.square(half_sizes).sum()
    looks = material.pattern, material.frequency, material.gloss, *material.first, *material.second
    return np.array([*centre, *to_local.ravel(), radius2, kind, *looks])
