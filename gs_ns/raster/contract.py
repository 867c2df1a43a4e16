"""What both rasterizers compute. The constants are gsplat 1.4.0's, so that a run looks the same on either."""

from dataclasses import dataclass
from typing import Protocol

from jaxtyping import Float, Int
from torch import Tensor

from gs_ns.gaussians import Gaussians

DEFAULT_NEAR = 0.01
BLUR = 0.3
"""Added to the diagonal of the projected covariance, in px²."""
FRUSTUM_MARGIN = 0.3
"""The projection's Jacobian is taken at most this share of the half field of view outside the image."""
RADIUS_SIGMAS = 3.0
GSPLAT_TILE = 16
"""A splat reaches only those tiles of this size that its square of RADIUS_SIGMAS touches."""
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
"""A pixel ends before the splat that would take it this low."""


Rows = Int[Tensor, " rows"] | None
"""Some of the Gaussians, ascending, or all."""


@dataclass(frozen=True)
class Options:
    near: float = DEFAULT_NEAR
    """Gaussians whose means are nearer to the camera's plane are not drawn."""
    antialiased: bool = False
    """Dim each splat by as much as BLUR widens it."""
    with_depth: bool = True
    """If not, the rendering's depth may be left out, as zeros."""
    camera_gradient: bool = False
    absolute_screen_gradient: bool = False
    """Sum the size of each pixel's pull on a projected mean, so that opposite pulls don't cancel."""


@dataclass(frozen=True)
class Gradients:
    """The gradient for some of the Gaussians. That of all others is zero."""

    rows: Rows
    parameters: Gaussians
    screen: Float[Tensor, "rows 2"]
    """With respect to the projected mean, in pixels."""
    seen: Rows
    """Those in the view's frustum, whether or not they are hidden."""
    radii: Float[Tensor, " seen"]
    """On screen, in pixels; 0 for a Gaussian that the view did not see."""
    camera: Float[Tensor, "6"] | None = None
    """With respect to a shift of the camera and a turn about its centre, both along the world's axes."""


def add_rows(total: Tensor, rows: Rows, values: Tensor) -> None:
    if rows is None:
        total.add_(values)
    else:
        total.index_add_(0, rows, values)


class Backward(Protocol):
    def __call__(
        self,
        colour: Float[Tensor, "3 height width"],
        alpha: Float[Tensor, "height width"] | None = None,
        depth: Float[Tensor, "height width"] | None = None,
    ) -> Gradients:
        """Takes the gradient with respect to each part of the rendering. Call it once."""
