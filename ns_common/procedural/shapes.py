"""A scene is a table of solids, each a unit shape moved, rotated and stretched, with a solid texture."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ns_common.rendering import Colour

# The kinds of shape. Each reaches from -1 to 1 on every axis, and the cylinder's axis is z.
SPHERE = 0
BOX = 1
CYLINDER = 2

# The patterns of a material.
MARBLE = 0
STRIPES = 1
TILES = 2
WOOD = 3
BRICKS = 4
SPECKLE = 5
FIRST_PICTURE = 6
"""Patterns from this one on are the pictures that the tracer is given."""

# The columns of the table. Those from PATTERN on are the fields of a Material.
CENTRE = 0
"""The solid's position starts here, and takes three columns."""
TO_LOCAL = 3
"""The 3×3 matrix from the world's axes to the unit shape's starts here, row by row."""
RADIUS2 = 12
"""This is the squared radius of a bounding sphere, which rules out most rays cheaply."""
KIND = 13
PATTERN = 14
FREQUENCY = 15
GLOSS = 16
HOLES = 17
FIRST_COLOUR = 18
SECOND_COLOUR = 21


@dataclass(frozen=True)
class Material:
    """A surface that mixes two colours by a pattern."""

    pattern: int
    frequency: float
    """The pattern repeats about so many times in a unit of length."""
    first: Colour
    second: Colour
    """A picture runs from the first colour, where it is black, to the second."""
    gloss: float = 0.0
    holes: float = 0.0
    """This is the frequency of the holes that cut away half of the surface, like the gaps between leaves."""


def solid(
    kind: int, centre: ArrayLike, half_sizes: ArrayLike, material: Material, rotation: ArrayLike = 0.0
) -> np.ndarray:
    """Makes a row of the table. `rotation` is an angle about z, or a rotation vector."""
    half_sizes, vector = np.asarray(half_sizes), rotation if np.ndim(rotation) else (0, 0, rotation)
    matrix = Rotation.from_rotvec(vector).as_matrix().T / half_sizes[:, None]
    radius2 = max(half_sizes) ** 2 if kind == SPHERE else np.square(half_sizes).sum()
    surface = material.pattern, material.frequency, material.gloss, material.holes, *material.first, *material.second
    return np.array([*np.asarray(centre), *matrix.ravel(), radius2, kind, *surface])


def to_local(solids: np.ndarray) -> Float[np.ndarray, "solids 3 3"]:
    """Gives each solid's matrix from the world's axes to its unit shape's."""
    return solids[:, TO_LOCAL:RADIUS2].reshape(-1, 3, 3)
