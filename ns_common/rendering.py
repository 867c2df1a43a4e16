"""What either engine draws."""

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

Colour = tuple[float, float, float]
BLACK: Colour = (0.0, 0.0, 0.0)
WHITE: Colour = (1.0, 1.0, 1.0)


@dataclass(frozen=True)
class Rendering:
    colour: Float[Tensor, "3 height width"]
    """Over the background, and not clamped."""
    alpha: Float[Tensor, "height width"]
    depth: Float[Tensor, "height width"]
    """The mean z-depth of what was drawn; 0 where nothing was."""
