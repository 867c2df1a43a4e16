"""A survey of a scene's surfaces: Quark's depth at its photos, kept where the neighbouring photos' depths agree."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Float

from ns_common.camera import Camera, centres
from ns_common.capture.sparse_points import Points
from quark_ns.cuda.build import library
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.proxy_geometry import sample

_VIEWS_AT_ONCE = 4
"""On a CPU. One small view cannot keep two cores busy."""
_WITNESSES = 6
_TOLERANCE = 0.012
"""Two depths agree within this share of either."""


@dataclass(frozen=True)
class DepthMap:
    view: int
    camera: Camera
    depth: Float[np.ndarray, "height width"]

    def points(self) -> Points:
        rays = self.camera.rays(self.camera.pixel_centres())
        return (self.camera.centre + rays * self.depth[..., None]).reshape(-1, 3)


def spread_views(count: int, most: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()


def depth_maps(synthesizer: Synthesizer, views: Sequence[int], pixels: int) -> list[DepthMap]:
    """Each is predicted on at most `pixels`, with its own photo among the sources, and has half that size."""

    def depth_map(view: int) -> DepthMap:
        camera = synthesizer.scene.capture.cameras[view].within_pixels(pixels)
        depth, small = synthesizer.render(camera).depth.numpy(force=True), camera.scaled(0.5)
        depth = cv2.resize(depth, (small.width, small.height), interpolation=cv2.INTER_NEAREST_EXACT)
        return DepthMap(view, small, np.nan_to_num(depth).clip(min=1e-12))

    if synthesizer.scene.device.type != "cpu":
        return list(map(depth_map, views))
    library(synthesizer.scene.device)  # Built by one thread.
    workers = min(cores := torch.get_num_threads(), _VIEWS_AT_ONCE)
    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(cores // workers,)) as pool:
            return list(pool.map(depth_map, views))
    finally:
        torch.set_num_threads(cores)  # New threads start with the count that was set last.


def agreement(own: DepthMap, points: Points, maps: Sequence[DepthMap]) -> Float[np.ndarray, " pixels"]:
    """At each of its points, how many of the nearest maps meet the surface there, less those that see through it."""
    others, votes = [one for one in maps if one is not own], np.zeros(len(points))
    if not others:
        return votes
    apart = np.linalg.norm(centres([one.camera for one in others]) - own.camera.centre, axis=1) / np.median(own.depth)
    turned = np.linalg.norm([one.camera.pose[:3, 2] - own.camera.pose[:3, 2] for one in others], axis=1)
    later = np.array([one.camera.time != own.camera.time for one in others])
    for index in np.lexsort([apart + turned, later])[:_WITNESSES]:
        other = others[index]
        x, y, depth = other.camera.project(points)
        inside = (x > 0) & (x < other.camera.width) & (y > 0) & (y < other.camera.height) & (depth > 0)
        gap = sample(other.depth, *(values.reshape(own.depth.shape) for values in (x, y))).ravel() - depth
        votes += inside * (1.0 * (np.abs(gap) < _TOLERANCE * depth) - (gap > 4 * _TOLERANCE * depth))
    return votes
