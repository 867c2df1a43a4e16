"""A finished scene: its Gaussians, and how they are meant to be drawn."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from gs_ns import raster
from gs_ns.editing import transform
from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import DEFAULT_NEAR, Options
from ns_common.camera import Camera, scale_of
from ns_common.rendering import BLACK, Colour, Rendering


@dataclass(frozen=True)
class Splats:
    """Gaussians, with the two settings that they were trained to be drawn with."""

    gaussians: Gaussians
    antialiased: bool = False
    """Whether they were trained with the opacity compensation of Mip-Splatting, and so must be drawn with it."""
    near: float = DEFAULT_NEAR
    """Gaussians nearer than this to the camera's plane are not drawn. No file stores it."""

    def __len__(self) -> int:
        return len(self.gaussians)

    def to(self, device: torch.device | str) -> Splats:
        return replace(self, gaussians=self.gaussians.map(lambda tensor: tensor.to(device)))

    def moved(self, matrix: transform.Similarity) -> Splats:
        """Applies a 4×4 rotation, translation and uniform scale. View-dependent colours rotate too."""
        return Splats(transform.moved(self.gaussians, matrix), self.antialiased, self.near * scale_of(matrix))

    def render(self, camera: Camera, background: Colour = BLACK) -> Rendering:
        return raster.render(self.gaussians, camera, background, Options(self.near, self.antialiased))
