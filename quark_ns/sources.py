"""The source views of a target: choosing them, and the form in which they travel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from ns_common.camera import Camera, centres
from ns_common.photo import Photo
from ns_common.rendering import BLACK
from quark_ns.frustum import Frustum

MAX_VIEWS = 8
FEATHER = 0.01
"""A photo fades out over this share of its width and height."""
UNSEEN = 1e-6
"""The weight of a sample outside its photo. Where no photo sees a point, their edges are drawn out."""

_PROBES = np.array([(x, y, 1) for x in np.linspace(0.1, 0.9, 5) for y in np.linspace(0.1, 0.9, 5)])

Texture = UInt8[Tensor, "height width 4"]
"""Red, green, blue and 255; all 0 where the photo is masked. Contiguous, and at least 2×2."""


@dataclass(frozen=True, eq=False)
class SourceViews:
    frustum: Frustum
    cameras: Sequence[Camera]
    photos: Sequence[Texture]
    """At full size, for the compositor."""
    reduced: Sequence[Texture]
    """All of one size, for the encoder and for matching."""

    @property
    def device(self) -> torch.device:
        return self.photos[0].device

    @cached_property
    def warps(self) -> Float[np.ndarray, "views 3 4"]:
        return self.frustum.warp_to(np.stack([camera.projection for camera in self.cameras]))

    @cached_property
    def baselines(self) -> Float[np.ndarray, "views 3"]:
        """From the target to each view, in the target's frame, in units of their median length."""
        offsets = (centres(self.cameras) - self.frustum.camera.centre) @ self.frustum.camera.pose[:3, :3]
        return offsets / max(np.median(np.linalg.norm(offsets, axis=1)), 1e-6 * self.frustum.near)

    @cached_property
    def closeness(self) -> Float[np.ndarray, " views"]:
        return (np.linalg.norm(self.baselines, axis=1) + 0.1) ** -3


def to_texture(photo: Photo) -> Texture:
    pixels = (photo.over(BLACK) * 255).round().byte().permute(1, 2, 0) if photo.has_alpha else photo.pixels
    texture = F.pad(pixels, (0, 1), value=255)
    if photo.mask is not None:
        texture *= photo.mask[..., None]
    return (
        texture if min(texture.shape[:2]) >= 2 else texture.repeat_interleave(2, 0).repeat_interleave(2, 1)
    ).contiguous()


def rank_sources(
    frustum: Frustum, projections: Float[np.ndarray, "n 3 4"], positions: Float[np.ndarray, "n 3"]
) -> list[int]:
    """All cameras, nearest first. One that sees less of the frustum counts as farther."""
    probes = np.concatenate([np.insert(_PROBES, 2, position, axis=1) for position in (0.1, 0.5)])
    u, v, w = (frustum.warp_to(projections) @ probes.T).transpose(1, 0, 2)
    overlap = ((u > 0) & (u < w) & (v > 0) & (v < w)).mean(1)
    distance = np.linalg.norm(positions - frustum.camera.centre, axis=1) + 0.01 * frustum.near
    return np.argsort(distance / (overlap + 1e-3), kind="stable").tolist()
