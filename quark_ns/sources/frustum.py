"""The target's frustum, as a unit cube.

x and y run from 0 to 1 across the image. The third coordinate is normalised disparity, which is linear in inverse
depth: 0 at the far plane and 1 at the near one. The network sees nothing else, so a scene's scale and origin do not
matter.
"""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from jaxtyping import Float
from torch import Tensor

from ns_common.camera import Camera

Array = TypeVar("Array", np.ndarray, Tensor)


@dataclass(frozen=True)
class Frustum:
    """A camera with the z-depths of its near and far planes."""

    camera: Camera
    near: float
    far: float

    def depth(self, disparity: Array) -> Array:
        return 1 / (disparity * (1 / self.near - 1 / self.far) + 1 / self.far)

    def normalised_disparity(self, depth: Array) -> Array:
        return (1 / depth - 1 / self.far) / (1 / self.near - 1 / self.far)

    @property
    def to_world(self) -> Float[np.ndarray, "4 4"]:
        """Maps (x, y, disparity, 1) to a homogeneous point of the world, whose last coordinate is far / depth."""
        local = np.zeros((4, 4))
        local[:3, [0, 1, 3]] = np.linalg.inv(self.camera.resized(1, 1).intrinsics) * self.far
        local[3, 2:] = self.far / self.near - 1, 1
        return self.camera.pose @ local

    def locate(self, points: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "3 inside"]:
        """The x, y and normalised disparity of those points of the world that lie within it."""
        inverse = np.linalg.inv(self.to_world)
        found = np.einsum("ij,nj->in", inverse[:, :3], points) + inverse[:, 3:]
        found = found[:, ((found[:3] > 0) & (found[:3] < found[3])).all(0)]
        return found[:3] / found[3]

    def warp_to(self, projection: Float[np.ndarray, "*views 3 4"]) -> Float[np.ndarray, "*views 3 4"]:
        """Maps (x, y, disparity, 1) to (u·w, v·w, w) in other cameras, where w is their depth over the target's."""
        return projection @ self.to_world / self.far
