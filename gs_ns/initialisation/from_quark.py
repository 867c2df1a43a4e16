"""Gaussians on the surfaces that Quark finds. They seed a run, and they are a baked scene."""

import numpy as np

from gs_ns.gaussians import Gaussians
from gs_ns.initialisation import from_points
from ns_common.capture import Capture
from quark_ns.rendering.depth_maps import DepthMap, agreement, depth_maps, spread_views
from quark_ns.rendering.synthesis import Synthesizer

_OPACITY, _SHRINK = 0.6, 0.7
_PLAIN_DETAIL = 4.0
"""Even a plain surface gets the seeds of one whose brightness varies by this many levels."""
_DOUBTED = 0.1
"""How much less likely a seed is where no other view confirms the depth."""


def on_surfaces(synthesizer: Synthesizer, count: int, views: int, pixels: int, rng: np.random.Generator) -> Gaussians:
    """At most `count`, from the depths of so many `views` at so many `pixels`, and the capture's points beside."""
    capture = synthesizer.scene.capture
    maps = depth_maps(synthesizer, spread_views(len(capture.cameras), views), pixels)
    points, colours, weights = map(np.concatenate, zip(*(_candidates(one, maps, capture) for one in maps), strict=True))
    usable = np.flatnonzero(weights > 0)
    chosen = usable[np.argsort(rng.exponential(size=len(usable)) / weights[usable], kind="stable")[:count]]
    sparse = slice(None, None, 1 + len(capture.points) // max(1, count))
    points = np.concatenate([points[chosen], capture.points[sparse]])
    colours = np.concatenate([colours[chosen], capture.point_colours[sparse]])
    gaussians = from_points.from_points(points, colours, capture.extent, _OPACITY)
    gaussians.log_scales.add_(np.log(_SHRINK))
    return gaussians


def _candidates(own: DepthMap, maps: list[DepthMap], capture: Capture) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's point and colour, and its claim to be a seed."""
    photo = capture.photos[own.view].resized(own.camera.width, own.camera.height)
    pixels = photo.pixels.numpy()
    grey = np.pad(pixels[..., :3].mean(2), 1, mode="edge")
    detail = np.hypot(grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1]) / 2
    weights = np.sqrt(_PLAIN_DETAIL + detail)
    if photo.has_alpha:
        weights *= pixels[..., 3] > 127
    if photo.mask is not None:
        weights *= photo.mask.numpy()
    votes = agreement(own, points := own.points(), maps)
    trust = np.where(votes > 0, 1 / np.sqrt(votes.clip(min=1)), _DOUBTED * (votes == 0))
    return points, pixels[..., :3].reshape(-1, 3), weights.ravel() * trust
