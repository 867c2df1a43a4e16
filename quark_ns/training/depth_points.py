"""Dense points from the depth maps of a capture's photos. They guide the network as its sparse points do."""

from collections.abc import Sequence

import numpy as np

from ns_common.capture.sparse_points import Points
from quark_ns.rendering.depth_maps import DepthMap, depth_maps, geometric_consistency, spread_views
from quark_ns.rendering.synthesis import Synthesizer

_MAX_DEPTH_MAPS = 320
"""The most photos that get a depth map. It bounds the time before training to about a minute."""
_DEPTH_MAP_PIXELS = 200_000
"""The size at which each depth map is predicted, in pixels."""
_POINTS_PER_VIEW = 8000
"""The most points kept of a depth map: about one for each cell of the plane sweep."""
_VIEWS_PER_STEP = 4
"""The depth maps made in each training step if the photos do not fit in memory. Reading them all again at once would
hold the run for minutes."""


class DepthPointEstimator:
    """Predicts a depth map at the photos of the synthesizer's scene, and keeps the geometrically consistent points."""

    def __init__(self, synthesizer: Synthesizer, rng: np.random.Generator) -> None:
        self._synthesizer, self._rng, self._count = synthesizer, rng, len(synthesizer.scene.capture.cameras)
        self._views = spread_views(self._count, _MAX_DEPTH_MAPS)
        self._maps: list[DepthMap] = []
        print(f"Estimating depth maps at {len(self._views)} photos.", flush=True)

    def advance(self, step: int, steps: int) -> Sequence[Points]:
        """Makes the depth maps that are due by this step of `steps`. Once all are made, returns each photo's points."""
        at_once = self._count <= self._synthesizer.scene.cached_views or step >= steps
        due = len(self._views) if at_once else step * _VIEWS_PER_STEP
        self._maps += depth_maps(self._synthesizer, self._views[len(self._maps) : due], _DEPTH_MAP_PIXELS)
        if len(self._maps) < len(self._views):
            return ()
        kept = [np.zeros((0, 3), np.float32)] * self._count
        for depth_map in self._maps:
            points = depth_map.points()
            consistent = np.flatnonzero(geometric_consistency(depth_map, points, self._maps) > 0)
            kept[depth_map.view] = points[self._rng.permutation(consistent)[:_POINTS_PER_VIEW]].astype(np.float32)
        return kept
