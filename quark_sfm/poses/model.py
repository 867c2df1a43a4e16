"""The result of structure from motion."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, UInt8

from ns_common.camera import Camera


@dataclass(frozen=True)
class View:
    """An image that has been placed, or in COLMAP's word registered."""

    camera: Camera
    k1: float
    """The coefficient of its lens's radial distortion, as OpenCV defines it."""


@dataclass(frozen=True)
class SparseModel:
    """Cameras and the points that they triangulate, at an arbitrary scale. By default it is empty."""

    views: dict[str, View] = field(default_factory=dict)
    """By the name of each image's file."""
    points: Float[np.ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3)))
    colours: UInt8[np.ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
