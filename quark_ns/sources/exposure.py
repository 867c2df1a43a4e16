"""Matching the sources' exposure and white balance, from the colours that they give the same sparse points."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
from jaxtyping import Float

from ns_common.camera import Camera
from ns_common.capture.photo import Photo
from ns_common.capture.sparse_points import Points
from quark_ns.sources.proxy_geometry import ProxyGeometry, sample

_MAX_POINTS = 4000
"""The points at which colours are compared. More would not change a median."""
_THUMBNAIL_SIDE = 160
"""Colours are read from photos of this size, in pixels, so that an error of a few pixels in a point does not matter."""
_DARKEST = 16
"""Of 255. The ratios of darker colours are mostly noise."""
_BRIGHTEST = 235
"""Of 255. Brighter colours may be clipped."""
_MAX_SCATTER = 0.2
"""Two photos whose log ratios scatter by more than this say little about their exposures."""
_REGULARISATION = 0.01
"""It pulls each gain towards 1, against a weight of at most 1 for each pair. Photos that share nothing keep 1."""


class ExposureMatcher:
    """Finds a gain for each source and colour channel. `photo_of` and `proxy_of` take the index of a photo."""

    def __init__(
        self,
        cameras: Sequence[Camera],
        photo_of: Callable[[int], Photo],
        sparse_points: Points,
        proxy_of: Callable[[int], ProxyGeometry],
    ) -> None:
        points = sparse_points[:: 1 + len(sparse_points) // _MAX_POINTS]

        @lru_cache(256)
        def log_colours(view: int) -> Float[np.ndarray, "points 3"]:
            """The log colour of each point in a photo. It is NaN where a point is hidden, masked, black or clipped."""
            camera = cameras[view].within_side(_THUMBNAIL_SIDE)
            small, depths = photo_of(view).resized(camera.width, camera.height), camera.depths_in_view(points)
            x, y, _ = camera.project(points)
            colours = sample(small.pixels.numpy(force=True).astype(np.float32), x, y)
            usable = (depths > 0) & (colours.min(1) > _DARKEST) & (colours.max(1) < _BRIGHTEST)
            usable &= proxy_of(view).visibility(points) > 0.6
            if small.mask is not None:
                usable &= sample(small.mask.float().numpy(force=True), x, y) > 0.99
            return np.log(np.where(usable[:, None], colours, np.nan))

        @lru_cache(16384)
        def log_ratio(a: int, b: int) -> tuple[np.ndarray, float]:
            """The median log ratio of photo a's colours to photo b's, and a confidence in it from 0 to 1."""
            ratios = log_colours(a) - log_colours(b)
            ratios = ratios[np.isfinite(ratios[:, 0])]
            if not len(ratios):
                return np.zeros(3), 0.0
            low, median, high = np.sort(ratios, axis=0)[np.arange(1, 4) * len(ratios) // 4]
            return median, len(ratios) / (len(ratios) + 30) * np.exp(-np.square((high - low).mean() / 2 / _MAX_SCATTER))

        self._log_ratio = log_ratio

    def gains(self, views: Sequence[int], weights: np.ndarray, shares: np.ndarray) -> Float[np.ndarray, "views 3"]:
        """Solves for log exposures by least squares. The gains bring each view to their mean under `shares`."""
        system, right_side = _REGULARISATION * np.diag(weights), np.zeros((len(views), 3))
        for a, b in combinations(np.argsort(views), 2):
            ratio, confidence = self._log_ratio(views[a], views[b])
            weight = confidence * weights[a] * weights[b]
            system[[a, b, a, b], [a, b, b, a]] += weight, weight, -weight, -weight
            right_side[[a, b]] += weight * ratio, -weight * ratio
        exposures = np.linalg.solve(system, right_side)
        return np.exp(shares @ exposures - exposures)
