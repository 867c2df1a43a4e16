"""Gaussians on the surfaces that Quark finds. They seed a run, or a bake."""

import numpy as np

from gs_ns.gaussians import Gaussians
from gs_ns.initialisation import from_points
from gs_ns.initialisation.lengths import scene_extent
from ns_common.capture import Capture
from quark_ns.rendering.depth_maps import DepthMap, depth_maps, geometric_consistency, spread_views
from quark_ns.rendering.synthesis import Synthesizer

_OPACITY = 0.6
"""A seed's opacity. It is higher than the paper's, because these seeds already lie on the surfaces."""
_SHRINK = 0.7
"""The factor on the paper's size of a seed, since opaque seeds of that size would blur one another."""
_PLAIN_DETAIL = 4.0
"""Added to each pixel's image gradient, in 8-bit levels a pixel, so that plain surfaces get some seeds too."""
_UNCONFIRMED_WEIGHT = 0.1
"""The factor on a pixel's chance of being a seed where no other view confirms its depth."""


def on_surfaces(synthesizer: Synthesizer, count: int, views: int, pixels: int, rng: np.random.Generator) -> Gaussians:
    """Up to `count` seeds from Quark's depth maps, and up to as many again from the capture's sparse points.

    There is a depth map of about `pixels` pixels for each of `views` photos.
    """
    capture = synthesizer.scene.capture
    maps = depth_maps(synthesizer, spread_views(len(capture.cameras), views), pixels)
    points, colours, weights = map(np.concatenate, zip(*(_candidates(one, maps, capture) for one in maps), strict=True))
    usable = np.flatnonzero(weights > 0)
    chosen = usable[np.argsort(rng.exponential(size=len(usable)) / weights[usable], kind="stable")[:count]]
    sparse = slice(None, None, 1 + len(capture.points) // max(1, count))
    points = np.concatenate([points[chosen], capture.points[sparse]])
    colours = np.concatenate([colours[chosen], capture.point_colours[sparse]])
    gaussians = from_points.from_points(points, colours, scene_extent(capture), _OPACITY)
    gaussians.log_scales.add_(np.log(_SHRINK))
    return gaussians


def _candidates(own: DepthMap, maps: list[DepthMap], capture: Capture) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's point and colour, and its weight in the draw of seeds.

    Detailed pixels weigh more. A surface that many depth maps confirm is in all of them, so each weighs it less.
    """
    photo = capture.photos[own.view].resized(own.camera.width, own.camera.height)
    pixels = photo.pixels.numpy()
    grey = np.pad(pixels[..., :3].mean(2), 1, mode="edge")
    detail = np.hypot(grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1]) / 2
    weights = np.sqrt(_PLAIN_DETAIL + detail)
    if photo.has_alpha:
        weights *= pixels[..., 3] > 127
    if photo.mask is not None:
        weights *= photo.mask.numpy()
    consistent_views = geometric_consistency(own, points := own.points(), maps)
    confidence = np.where(
        consistent_views > 0, 1 / np.sqrt(consistent_views.clip(min=1)), _UNCONFIRMED_WEIGHT * (consistent_views == 0)
    )
    return points, pixels[..., :3].reshape(-1, 3), weights.ravel() * confidence
