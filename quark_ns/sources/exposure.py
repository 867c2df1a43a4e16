"""Matching the sources' exposure and white balance, from the colours that they give the same sparse points."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
from jaxtyping import Float

from ns_common.camera import Camera
from ns_common.capture.photo import Photo
from ns_common.capture.sparse_points import Points
from quark_ns.sources.coverage import Coverage
from quark_ns.sources.proxy_geometry import sample

_POINTS = 4000
_THUMBNAIL = 160
_DARKEST, _BRIGHTEST = 16, 235
_SCATTER = 0.2
"""Two photos whose log ratios scatter by more than this say little about their exposures."""
_PULL_TO_ONE = 0.01


class Exposures:
    def __init__(
        self, cameras: Sequence[Camera], photo: Callable[[int], Photo], sparse_points: Points, coverage: Coverage
    ) -> None:
        points = sparse_points[:: 1 + len(sparse_points) // _POINTS]

        @lru_cache(256)
        def log_colours(view: int) -> Float[np.ndarray, "points 3"]:
            """NaN for points that are hidden, masked, black or clipped."""
            camera = cameras[view].within_side(_THUMBNAIL)
            small, depths = photo(view).resized(camera.width, camera.height), camera.depths_in_view(points)
            x, y, _ = camera.project(points)
            colours = sample(small.pixels.numpy(force=True).astype(np.float32), x, y)
            usable = (depths > 0) & (colours.min(1) > _DARKEST) & (colours.max(1) < _BRIGHTEST)
            usable &= coverage.surface_of(view).clearness(points) > 0.6
            if small.mask is not None:
                usable &= sample(small.mask.float().numpy(force=True), x, y) > 0.99
            return np.log(np.where(usable[:, None], colours, np.nan))

        @lru_cache(16384)
        def compare(a: int, b: int) -> tuple[np.ndarray, float]:
            """How much brighter a is than b, in logs, and how far to trust that."""
            ratios = log_colours(a) - log_colours(b)
            ratios = ratios[np.isfinite(ratios[:, 0])]
            if not len(ratios):
                return np.zeros(3), 0.0
            low, middle, high = np.sort(ratios, axis=0)[np.arange(1, 4) * len(ratios) // 4]
            return middle, len(ratios) / (len(ratios) + 30) * np.exp(-np.square((high - low).mean() / 2 / _SCATTER))

        self._compare = compare

    def gains(self, views: Sequence[int], fades: np.ndarray, shares: np.ndarray) -> Float[np.ndarray, "views 3"]:
        """They bring every view to the mean exposure under `shares`."""
        system, brighter = _PULL_TO_ONE * np.diag(fades), np.zeros((len(views), 3))
        for a, b in combinations(np.argsort(views), 2):
            ratio, trust = self._compare(views[a], views[b])
            weight = trust * fades[a] * fades[b]
            system[[a, b, a, b], [a, b, b, a]] += weight, weight, -weight, -weight
            brighter[[a, b]] += weight * ratio, -weight * ratio
        exposures = np.linalg.solve(system, brighter)
        return np.exp(shares @ exposures - exposures)
