"""Quark's depth maps at a capture's photos, and a check of their geometric consistency."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from ns_common.camera import Camera, centres
from ns_common.capture.sparse_points import Points
from ns_common.native.threads import ThreadPool
from quark_ns.cuda.build import library
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.proxy_geometry import sample

_VIEWS_AT_ONCE = 4
"""The depth maps that a CPU predicts side by side. One small view cannot keep two cores busy."""
_NEIGHBOURS = 6
"""The nearest depth maps, against which each one is checked."""
_TOLERANCE = 0.012
"""Two depths are consistent if they differ by less than this share of the depth."""


@dataclass(frozen=True)
class DepthMap:
    """The z-depth at the photo whose index is `view`. `camera` has the size of the map."""

    view: int
    camera: Camera
    depth: Float[np.ndarray, "height width"]

    def points(self) -> Points:
        """Each pixel's point in the world, row by row."""
        rays = self.camera.rays(self.camera.pixel_centres())
        return (self.camera.centre + rays * self.depth[..., None]).reshape(-1, 3)


def spread_views(count: int, most: int) -> list[int]:
    """At most `most` evenly spaced indices among `count` photos."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()


def depth_maps(synthesizer: Synthesizer, views: Sequence[int], pixels: int) -> list[DepthMap]:
    """Predicts each view on at most `pixels`, with its own photo among the sources. The maps have half that width."""

    def depth_map(view: int) -> DepthMap:
        camera = synthesizer.scene.capture.cameras[view].within_pixels(pixels)
        depth, small = synthesizer.render(camera).depth.numpy(force=True), camera.scaled(0.5)
        depth = cv2.resize(depth, (small.width, small.height), interpolation=cv2.INTER_NEAREST_EXACT)
        return DepthMap(view, small, np.nan_to_num(depth).clip(min=1e-12))

    device = synthesizer.scene.device
    library(device)  # One thread builds the kernels, before the others need them.
    return list(ThreadPool(_VIEWS_AT_ONCE if device.type == "cpu" else 1).map(depth_map, views))


def geometric_consistency(own: DepthMap, points: Points, maps: Sequence[DepthMap]) -> Float[np.ndarray, " pixels"]:
    """Geometric consistency: at each of a map's points, nearby maps that confirm it less those that see past it."""
    others, votes = [one for one in maps if one is not own], np.zeros(len(points))
    if not others:
        return votes
    distances = np.linalg.norm(centres([one.camera for one in others]) - own.camera.centre, axis=1) / np.median(
        own.depth
    )
    angles = np.linalg.norm([one.camera.pose[:3, 2] - own.camera.pose[:3, 2] for one in others], axis=1)
    other_instant = np.array([one.camera.time != own.camera.time for one in others])
    for index in np.lexsort([distances + angles, other_instant])[:_NEIGHBOURS]:
        other = others[index]
        x, y, depth = other.camera.project(points)
        inside = (x > 0) & (x < other.camera.width) & (y > 0) & (y < other.camera.height) & (depth > 0)
        gap = sample(other.depth, *(values.reshape(own.depth.shape) for values in (x, y))).ravel() - depth
        votes += inside * (1.0 * (np.abs(gap) < _TOLERANCE * depth) - (gap > 4 * _TOLERANCE * depth))
    return votes
