"""What either engine draws."""

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

Colour = tuple[float, float, float]
"""A colour is its red, green and blue, from 0 to 1."""
BLACK: Colour = (0.0, 0.0, 0.0)
WHITE: Colour = (1.0, 1.0, 1.0)


@dataclass(frozen=True)
class Rendering:
    """One view of a scene, on the device that drew it."""

    colour: Float[Tensor, "3 height width"]
    """The colour is composited over the background, and is not clamped."""
    alpha: Float[Tensor, "height width"]
    depth: Float[Tensor, "height width"]
    """This is the mean z-depth of what was drawn, and 0 where nothing was."""
