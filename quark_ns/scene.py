"""A capture made ready to draw from: for any target, its depth range and its source views."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from ns_common.camera import Camera, centres
from ns_common.capture import Capture
from ns_common.landmarks import depth_range, find_landmarks
from quark_ns.frustum import Frustum
from quark_ns.network.presets import Preset
from quark_ns.sources import SourceViews, Texture, rank_sources, to_texture

CACHED_VIEWS = 64


class Scene:
    """Every photo of `capture` may be a source, so it must hold no held-out photo."""

    def __init__(self, capture: Capture, preset: Preset, device: torch.device | str = "cpu") -> None:
        self.capture, self.device = capture, torch.device(device)
        self._landmarks = find_landmarks(capture)
        self._projections = np.stack([camera.projection for camera in capture.cameras])
        self._positions = centres(capture.cameras)
        rows, columns = preset.feature_grid(capture.cameras[0])

        @lru_cache(CACHED_VIEWS)
        def textures(view: int) -> tuple[Texture, Texture]:
            photo = capture.photos[view]
            reduced = photo.resized(columns * preset.reduced_zoom, rows * preset.reduced_zoom)
            return to_texture(photo.to(device)), to_texture(reduced.to(device))

        self.textures = textures

    def frustum(self, target: Camera) -> Frustum:
        return Frustum(target, *depth_range(target, self._landmarks))

    def nearest(self, frustum: Frustum) -> list[int]:
        return rank_sources(frustum, self._projections, self._positions)

    def sources(self, frustum: Frustum, views: Sequence[int]) -> SourceViews:
        photos, reduced = zip(*map(self.textures, views), strict=True)
        return SourceViews(frustum, [self.capture.cameras[view] for view in views], photos, reduced)
