"""What both rasterizers compute. The constants are gsplat 1.4.0's, so that a run looks the same on either."""

from dataclasses import dataclass
from typing import Protocol

from jaxtyping import Float, Int
from torch import Tensor

from gs_ns.gaussians import Gaussians

DEFAULT_NEAR = 0.01
"""The near plane, in world units, of splats that come without one."""
BLUR = 0.3
"""The low-pass filter that is added to the diagonal of the projected covariance, in px²."""
FRUSTUM_MARGIN = 0.3
"""The projection's Jacobian is taken at most this share of the half field of view outside the image."""
RADIUS_SIGMAS = 3.0
"""A splat's radius on screen, in standard deviations along its longer axis."""
GSPLAT_TILE = 16
"""The side of gsplat's tiles, in pixels. A splat is drawn only in the tiles that its bounding square touches."""
MIN_ALPHA = 1 / 255
"""A splat is skipped at a pixel where its alpha is lower, since it could not change an 8-bit colour."""
MAX_ALPHA = 0.999
"""Alpha is capped here, because the backward pass divides by 1 - alpha."""
MIN_TRANSMITTANCE = 1e-4
"""Blending stops at a pixel before the splat that would take its transmittance this low."""


Rows = Int[Tensor, " rows"] | None
"""The indices of some of the Gaussians, in ascending order, or None for all of them."""


@dataclass(frozen=True)
class Options:
    """How to draw, and which gradients the backward pass must give."""

    near: float = DEFAULT_NEAR
    """Gaussians whose means are nearer to the camera's plane are not drawn."""
    antialiased: bool = False
    """Whether to lower each splat's opacity by as much as BLUR widens it (Yu et al. 2024)."""
    with_depth: bool = True
    """Whether depth is needed. If not, the rendering's depth may be all zeros."""
    camera_gradient: bool = False
    """Whether to give the gradient of the camera's pose too."""
    absolute_screen_gradient: bool = False
    """Whether the screen-space gradient sums each pixel's absolute value, as gsplat's absgrad does."""


@dataclass(frozen=True)
class Gradients:
    """The gradient for some of the Gaussians. That of all others is zero."""

    rows: Rows
    parameters: Gaussians
    screen: Float[Tensor, "rows 2"]
    """The gradient with respect to the projected mean, in pixels."""
    seen: Rows
    """The Gaussians in the view's frustum, whether or not others hide them."""
    radii: Float[Tensor, " seen"]
    """The radius on screen, in pixels, or 0 for a Gaussian outside the frustum."""
    camera: Float[Tensor, "6"] | None = None
    """The gradient with respect to the camera's translation, then its rotation about its centre, in world axes."""


def add_rows(total: Tensor, rows: Rows, values: Tensor) -> None:
    """Adds `values` to the given rows of `total`, in place."""
    if rows is None:
        total.add_(values)
    else:
        total.index_add_(0, rows, values)


class Backward(Protocol):
    """The backward pass of one rendering."""

    def __call__(
        self,
        colour: Float[Tensor, "3 height width"],
        alpha: Float[Tensor, "height width"] | None = None,
        depth: Float[Tensor, "height width"] | None = None,
    ) -> Gradients:
        """Takes the gradient with respect to each part of the rendering. Call it once."""
