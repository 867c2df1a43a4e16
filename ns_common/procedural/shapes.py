"""A scene is a table of solids, each a unit shape moved, turned and stretched, with a solid texture."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ns_common.rendering import Colour

SPHERE, BOX, CYLINDER = range(3)
MARBLE, STRIPES, TILES, WOOD, BRICKS, SPECKLE, FIRST_PICTURE = range(7)
"""Patterns from FIRST_PICTURE on are the pictures that the tracer is given."""

# The columns of the table. TO_LOCAL starts a 3×3 matrix, row by row.
CENTRE, TO_LOCAL, RADIUS2, KIND = 0, 3, 12, 13
PATTERN, FREQUENCY, GLOSS, HOLES, FIRST_COLOUR, SECOND_COLOUR = 14, 15, 16, 17, 18, 21


@dataclass(frozen=True)
class Material:
    pattern: int
    frequency: float
    first: Colour
    second: Colour
    """A picture runs from the first colour, where it is black, to the second."""
    gloss: float = 0.0
    holes: float = 0.0
    """The frequency of the holes that cut away half of the surface, like the gaps between leaves."""


def solid(kind: int, centre: ArrayLike, half_sizes: ArrayLike, material: Material, turn: ArrayLike = 0.0) -> np.ndarray:
    """`turn` is an angle about z, or a rotation vector."""
    half_sizes, vector = np.asarray(half_sizes), turn if np.ndim(turn) else (0, 0, turn)
    matrix = Rotation.from_rotvec(vector).as_matrix().T / half_sizes[:, None]
    radius2 = max(half_sizes) ** 2 if kind == SPHERE else np.square(half_sizes).sum()
    looks = material.pattern, material.frequency, material.gloss, material.holes, *material.first, *material.second
    return np.array([*np.asarray(centre), *matrix.ravel(), radius2, kind, *looks])


def to_local(solids: np.ndarray) -> Float[np.ndarray, "solids 3 3"]:
    return solids[:, TO_LOCAL:RADIUS2].reshape(-1, 3, 3)
