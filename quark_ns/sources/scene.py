"""A capture made ready to draw from: for any target, its depth range and its source views."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Int

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.sparse_points import Points, depth_range, find_sparse_points
from quark_ns.network.presets import Preset
from quark_ns.sources.coverage import Choice, Coverage
from quark_ns.sources.exposure import Exposures
from quark_ns.sources.frustum import Frustum
from quark_ns.sources.pyramids import Textures
from quark_ns.sources.source_views import MAX_VIEWS, SourceViews

CACHED_PIXELS = 100_000_000
"""The photos whose textures are kept, at about 14 bytes a pixel."""
_RANGE_MARGINS = 0.85, 1.3
"""Plain surfaces have no sparse points, and may lie nearer or farther than all that do."""
_MIXED_POINTS = 10_000


class Scene:
    """Every photo of `capture` may be a source, so it must hold no held-out photo."""

    def __init__(
        self, capture: Capture, preset: Preset, device: torch.device | str = "cpu", cached_pixels: int = CACHED_PIXELS
    ) -> None:
        self.capture, self.preset, self.device = capture, preset, torch.device(device)
        self.surfaces: Sequence[Points] = ()
        self._sparse = find_sparse_points(capture)
        self._times = np.array([camera.time or 0.0 for camera in capture.cameras])
        rows, columns = preset.feature_grid(capture.cameras[0])
        reduced, device = (columns * preset.input_zoom, rows * preset.input_zoom), self.device
        self.cached_views = cached_pixels // max(camera.width * camera.height for camera in capture.cameras)
        self.textures = lru_cache(self.cached_views)(lambda view: Textures(capture.photos[view], reduced, device))
        self._orient(self._sparse)

    def __len__(self) -> int:
        return len(self.capture.cameras)

    def subset(self, views: Sequence[int]) -> "Scene":
        """The scene of these photos alone, without depth points. It shares this scene's cache of pyramids.

        If the capture has no sparse points, they are triangulated again, so that nothing comes from the other photos.
        """
        scene, textures = copy(self), self.textures
        scene.capture, scene.surfaces, scene._times = self.capture.subset(views), (), self._times[list(views)]
        scene._sparse, scene.textures = find_sparse_points(scene.capture), lambda view: textures(views[view])
        scene._orient(scene._sparse)
        return scene

    def with_surfaces(self, surfaces: Sequence[Points]) -> "Scene":
        """Each photo brings its own points, in random order, whenever it is a source."""
        scene, share = copy(self), 1 + _MIXED_POINTS // max(1, sum(map(bool, map(len, surfaces))))
        scene.surfaces, sparse = surfaces, self._sparse[:: 1 + len(self._sparse) // _MIXED_POINTS]
        scene._orient(np.concatenate([sparse, *(points[:share] for points in surfaces)]))
        return scene

    def _orient(self, sparse_points: Points) -> None:
        cameras, textures = self.capture.cameras, self.textures
        self._sparse_points, self._coverage = sparse_points, Coverage(cameras, sparse_points)
        self._exposures = Exposures(cameras, lambda view: textures(view).photo, sparse_points, self._coverage)

    def frustum(self, target: Camera) -> Frustum:
        near, far = np.multiply(depth_range(target, self._sparse_points), _RANGE_MARGINS).tolist()
        return Frustum(target, near, far)

    def choose(self, target: Camera, without: int | None = None) -> Choice:
        return self._coverage.choose(target, self._of_instant(target.time, without))

    def sources(self, frustum: Frustum, views: Sequence[int], fades: np.ndarray | None = None) -> SourceViews:
        cameras, textures = [self.capture.cameras[view] for view in views], [self.textures(view) for view in views]
        fades = np.ones(len(views)) if fades is None else fades
        sparse_points, surface = self._sparse, self._coverage.surface_at(frustum.camera)
        if self.surfaces:
            own = [self.surfaces[view] for view in views]
            faded = (points[: round(fade * len(points))] for points, fade in zip(own, fades, strict=True))
            sparse_points = np.concatenate([sparse_points, *faded])
        sources = SourceViews(frustum, cameras, textures, fades, np.ones((len(views), 3)), sparse_points, surface)
        return replace(sources, gains=self._exposures.gains(views, fades, sources.closeness * fades))

    def _of_instant(self, time: float | None, without: int | None) -> Int[np.ndarray, " n"]:
        """The photos of the nearest instant, or of the first. If it has only one, those of the nearest few."""
        views = np.flatnonzero(np.arange(len(self._times)) != without)
        gaps = np.abs(self._times[views] - (self._times.min() if time is None else time))
        same = self._times[views] == self._times[views[gaps.argmin()]]
        return views[same] if same.sum() > 1 else views[np.argsort(gaps, kind="stable")[:MAX_VIEWS]]
