"""A capture made ready to draw from. For any target it gives the depth range and the source views."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import torch
from jaxtyping import Int

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.sparse_points import Points, depth_range, find_sparse_points
from quark_ns.cuda.structs import MAX_VIEWS
from quark_ns.network.presets import Preset
from quark_ns.sources.exposure import ExposureMatcher
from quark_ns.sources.frustum import Frustum
from quark_ns.sources.proxy_geometry import proxy_geometry
from quark_ns.sources.pyramids import SourcePyramid
from quark_ns.sources.selection import Selection, ViewSelector
from quark_ns.sources.source_views import SourceViews

CACHED_PIXELS = 100_000_000
"""The pixels of photos whose pyramids are kept in memory. Each takes about 14 bytes."""
_RANGE_MARGINS = 0.85, 1.3
"""Factors on the near and far depths. Plain surfaces have no sparse points, and may lie beyond all that do."""
_PROXY_POINTS = 10_000
"""With depth points, the proxy geometry comes from about this many of them, and at most as many sparse points."""


class Scene:
    """Every photo of `capture` may be a source, so it must hold no held-out photo."""

    def __init__(
        self, capture: Capture, preset: Preset, device: torch.device | str = "cpu", cached_pixels: int = CACHED_PIXELS
    ) -> None:
        self.preset, self.device = preset, torch.device(device)
        rows, columns = preset.feature_grid(capture.cameras[0].width, capture.cameras[0].height)
        encoder_size, device = (columns * preset.input_zoom, rows * preset.input_zoom), self.device
        self.cached_views = cached_pixels // max(camera.width * camera.height for camera in capture.cameras)
        cached = lru_cache(self.cached_views)
        self._set_capture(capture, cached(lambda view: SourcePyramid(capture.photos[view], encoder_size, device)))

    def __len__(self) -> int:
        return len(self.capture.cameras)

    def subset(self, views: Sequence[int]) -> "Scene":
        """The scene of these photos alone, without depth points. It shares this scene's cache of pyramids.

        If the capture has no sparse points, they are triangulated again, so that nothing comes from the other photos.
        """
        scene, pyramid = copy(self), self.pyramid
        scene._set_capture(self.capture.subset(views), lambda view: pyramid(views[view]))
        return scene

    def with_depth_points(self, depth_points: Sequence[Points]) -> "Scene":
        """The same scene, where each photo brings these points whenever it is a source. They are in random order."""
        scene, share = copy(self), 1 + _PROXY_POINTS // max(1, sum(len(points) > 0 for points in depth_points))
        scene.depth_points, sparse = depth_points, self._sparse_points[:: 1 + len(self._sparse_points) // _PROXY_POINTS]
        scene._set_proxy_points(np.concatenate([sparse, *(points[:share] for points in depth_points)]))
        return scene

    def _set_capture(self, capture: Capture, pyramid: Callable[[int], SourcePyramid]) -> None:
        self.capture, self.pyramid = capture, pyramid
        self.depth_points: Sequence[Points] = ()
        self._sparse_points = find_sparse_points(capture)
        self._times = np.array([camera.time or 0.0 for camera in capture.cameras])
        self._set_proxy_points(self._sparse_points)

    def _set_proxy_points(self, points: Points) -> None:
        """These points give the depth ranges, the proxy geometry, and the places at which exposures are compared."""
        cameras, pyramid = self.capture.cameras, self.pyramid
        proxy_of = cache(lambda view: proxy_geometry(cameras[view], points))
        self._proxy_points, self._proxy_at = points, lru_cache(1)(lambda target: proxy_geometry(target, points))
        self._selector = ViewSelector(cameras, proxy_of)
        self._exposure = ExposureMatcher(cameras, lambda view: pyramid(view).photo, points, proxy_of)

    def frustum(self, target: Camera) -> Frustum:
        """The target with near and far planes that hold what it sees."""
        near, far = np.multiply(depth_range(target, self._proxy_points), _RANGE_MARGINS).tolist()
        return Frustum(target, near, far)

    def select(self, target: Camera, without: int | None = None) -> Selection:
        """Ranks the photos as sources for the target. `without` is the index of one to leave out."""
        return self._selector.select(target, self._proxy_at(target).points(), self._views_at(target.time, without))

    def sources(self, frustum: Frustum, views: Sequence[int], weights: np.ndarray | None = None) -> SourceViews:
        """These photos as the source views of the frustum's target, with their exposures matched."""
        cameras, pyramids = [self.capture.cameras[view] for view in views], [self.pyramid(view) for view in views]
        weights = np.ones(len(views)) if weights is None else weights
        points, proxy = self._sparse_points, self._proxy_at(frustum.camera)
        if self.depth_points:
            own = [self.depth_points[view] for view in views]
            thinned = (one[: round(weight * len(one))] for one, weight in zip(own, weights, strict=True))
            points = np.concatenate([points, *thinned])
        sources = SourceViews(frustum, cameras, pyramids, weights, np.ones((len(views), 3)), points, proxy)
        return replace(sources, gains=self._exposure.gains(views, weights, sources.proximity * weights))

    def _views_at(self, time: float | None, without: int | None) -> Int[np.ndarray, " n"]:
        """The photos of the nearest instant, or of the first. If it has only one, those of the nearest few instants."""
        views = np.flatnonzero(np.arange(len(self._times)) != without)
        gaps = np.abs(self._times[views] - (self._times.min() if time is None else time))
        same = self._times[views] == self._times[views[gaps.argmin()]]
        return views[same] if same.sum() > 1 else views[np.argsort(gaps, kind="stable")[:MAX_VIEWS]]
