"""A target and its source views, as cameras, photos and NumPy arrays. `batching` turns them into tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from ns_common.camera import Camera, centres
from ns_common.capture.sparse_points import Points
from ns_common.native.device import upload
from quark_ns.cuda.structs import PackedViews, pack_views
from quark_ns.sources.frustum import Frustum
from quark_ns.sources.proxy_geometry import ProxyGeometry
from quark_ns.sources.pyramids import PackedImage, SourcePyramid

_MAX_PIXEL_DISPARITY = 1 / 48
"""In normalised disparity: two planes of the sweep. It applies where the views give almost no parallax."""


@dataclass(frozen=True, eq=False)
class SourceViews:
    """The source views of one target.

    All that is computed from them changes smoothly with their weights, and a view of weight 0 has no effect. So a
    view can fade out before it leaves the set, and the picture does not flicker.
    """

    frustum: Frustum
    """The target's."""
    cameras: Sequence[Camera]
    pyramids: Sequence[SourcePyramid]
    weights: Float[np.ndarray, " views"]
    gains: Float[np.ndarray, "views 3"]
    """Each brings its photo to the target's exposure."""
    points: Points
    """The capture's sparse points, and any points from these views' depth maps."""
    proxy: ProxyGeometry
    """The target's."""

    @property
    def device(self) -> torch.device:
        return self.pyramids[0].device

    def tensor(self, values: ArrayLike) -> Tensor:
        """The values in float32, on the photos' device. It does not wait for a GPU."""
        return upload(values, torch.empty(0, device=self.device))

    def images(self, columns: int | None = None) -> list[PackedImage]:
        """The full photos or, for matching, the levels about as fine as a grid of `columns` across the target."""
        if columns is None:
            return [pyramid.full for pyramid in self.pyramids]
        focal = self.frustum.camera.resized(columns, 1).fx
        return [own.for_matching(camera.fx / focal) for own, camera in zip(self.pyramids, self.cameras, strict=True)]

    def packed(self, columns: int | None = None, weightings: Sequence[np.ndarray] = ()) -> PackedViews:
        """Those images in the form that the kernels read, with the weightings of the views that matching uses."""
        images, depth_range = self.images(columns), (self.frustum.near, self.frustum.far)
        return pack_views(images, self.warps, self.gains, self.weights, depth_range, weightings, self.device)

    @cached_property
    def warps(self) -> Float[np.ndarray, "views 3 4"]:
        """From the target's frustum to each view, as `Frustum.warp_to` defines them."""
        return self.frustum.warp_to(np.stack([camera.projection for camera in self.cameras]))

    @cached_property
    def baselines(self) -> Float[np.ndarray, "views 3"]:
        """From the target to each view, in the target's frame."""
        return (centres(self.cameras) - self.frustum.camera.centre) @ self.frustum.camera.pose[:3, :3]

    @cached_property
    def distances(self) -> Float[np.ndarray, " views"]:
        """The baselines' lengths, kept above 0. A move along the target's axis gives less parallax, and counts half."""
        lengths = np.linalg.norm(self.baselines * (1, 1, 0.5), axis=1)
        return lengths + 0.1 * np.average(lengths, weights=self.weights) + 1e-5 * self.frustum.near

    @cached_property
    def proximity(self) -> Float[np.ndarray, " views"]:
        """Inverse-distance weights of the views. Their products with `weights` sum to 1."""
        inverse = self.distances**-3
        return inverse / (inverse @ self.weights)

    def pixel_disparity(self, columns: int) -> float:
        """The change of normalised disparity that shifts the nearer views by one pixel, if the target has `columns`."""
        baseline, frustum = self.proximity * self.weights @ self.distances, self.frustum
        parallax = frustum.camera.resized(columns, 1).fx * baseline * (1 / frustum.near - 1 / frustum.far)
        return min(_MAX_PIXEL_DISPARITY, 1 / float(parallax))
