"""The source views of a target, in the form in which they travel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float

from ns_common.camera import Camera, centres
from ns_common.capture.sparse_points import Points
from quark_ns.sources.frustum import Frustum
from quark_ns.sources.proxy_geometry import RoughSurface
from quark_ns.sources.pyramids import Texture, Textures

MAX_VIEWS = 8
FEATHER = 0.01
"""A photo fades out over this share of its width and height."""
UNSEEN = 1e-6
"""The weight of a sample outside its photo."""
OVERHANG = 0.015
"""Where no photo sees a point, their edges are drawn out by this share, and then give way to a blur."""
SCALE_PENALTY = 0.25
"""The angle, in radians, that is as bad as a view e times nearer or farther than the target."""

_LONGEST_STEP = 1 / 48


@dataclass(frozen=True, eq=False)
class SourceViews:
    """All that depends on the views changes smoothly as one fades, and is the same without it as at a fade of 0."""

    frustum: Frustum
    cameras: Sequence[Camera]
    textures: Sequence[Textures]
    fades: Float[np.ndarray, " views"]
    gains: Float[np.ndarray, "views 3"]
    """Each brings its photo to the target's exposure."""
    sparse_points: Points
    surface: RoughSurface

    @property
    def photos(self) -> list[Texture]:
        return [textures.full for textures in self.textures]

    @property
    def device(self) -> torch.device:
        return self.textures[0].full.device

    def for_matching(self, columns: int) -> list[Texture]:
        """The photos, about as fine as a grid of this many columns across the target."""
        focal = self.frustum.camera.resized(columns, 1).fx
        return [own.for_matching(camera.fx / focal) for own, camera in zip(self.textures, self.cameras, strict=True)]

    @cached_property
    def warps(self) -> Float[np.ndarray, "views 3 4"]:
        return self.frustum.warp_to(np.stack([camera.projection for camera in self.cameras]))

    @cached_property
    def baselines(self) -> Float[np.ndarray, "views 3"]:
        """From the target to each view, in the target's frame."""
        return (centres(self.cameras) - self.frustum.camera.centre) @ self.frustum.camera.pose[:3, :3]

    @cached_property
    def distances(self) -> Float[np.ndarray, " views"]:
        """Never 0. A step along the target's axis gives less parallax, so it counts for half."""
        lengths = np.linalg.norm(self.baselines * (1, 1, 0.5), axis=1)
        return lengths + 0.1 * np.average(lengths, weights=self.fades) + 1e-5 * self.frustum.near

    @cached_property
    def closeness(self) -> Float[np.ndarray, " views"]:
        """With the fades it sums to 1."""
        weights = self.distances**-3
        return weights / (weights @ self.fades)

    def step(self, columns: int) -> float:
        """The change of position that moves the nearer views by one cell of a grid with this many columns."""
        baseline = self.closeness * self.fades @ self.distances
        parallax = (
            self.frustum.camera.resized(columns, 1).fx * baseline * (1 / self.frustum.near - 1 / self.frustum.far)
        )
        return min(_LONGEST_STEP, 1 / float(parallax))
