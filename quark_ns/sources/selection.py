"""Selecting a target's source views by how well they cover it. The selection changes smoothly with the pose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from ns_common.camera import Camera, centres
from ns_common.capture.sparse_points import Points
from quark_ns.cuda.structs import MAX_VIEWS
from quark_ns.network.presets import SCALE_PENALTY
from quark_ns.sources.proxy_geometry import ProxyGeometry

_MAX_CANDIDATES = 48
"""The views that are tested for occlusion, which is the costly part. A first ranking without it picks them."""
_MIN_ANGLE = 0.01
"""In radians. It is added to each ray's angle, so that a view at the target itself has a finite score."""
_UNCOVERED_ANGLE = 1.5
"""The angle, in radians, that is charged for a point which no view sees."""
_ROUNDS = 6
"""The rounds of soft elimination that lead from all the candidates to the sources."""
_ELIMINATION_POWER = 0.5
"""In each round, a view below the cut is scaled by its gain over the gain at the cut, to this power."""
_FULL_WEIGHT_RATIO = 2.0
"""A source has its full weight if its gain is this many times that of the best view left out."""


@dataclass(frozen=True)
class Selection:
    """The photos in order of their use to a target, and the weights of those that are its sources."""

    ranking: list[int]
    weights: Float[np.ndarray, " views"]
    """Of the first few in the ranking. A weight falls to 0 as its view is about to be replaced."""

    @property
    def views(self) -> list[int]:
        return self.ranking[: len(self.weights)]


class ViewSelector:
    """Ranks a capture's photos for any target. `proxy_of` gives the proxy geometry of a photo, by its index."""

    def __init__(self, cameras: Sequence[Camera], proxy_of: Callable[[int], ProxyGeometry]) -> None:
        self._projections = np.stack([camera.projection for camera in cameras])
        self._centres, self._proxy_of = centres(cameras), proxy_of
        _, viewpoints = np.unique(self._projections.reshape(len(cameras), -1), axis=0, return_inverse=True)
        self._viewpoints = viewpoints.ravel()

    def select(self, target: Camera, points: Points, among: Int[np.ndarray, " n"]) -> Selection:
        """Selects among these photos, by how they see `points`, which sample the target's proxy geometry.

        A view's marginal gain is how much the angle between the target's ray and the best sources' rays would grow
        without it. Views of low gain are down-weighted round by round. That raises the gain of any view that is then
        alone in covering a region, so one such view beats several that repeat each other.
        """
        among = np.sort(among[np.unique(self._viewpoints[among], return_index=True)[1]])  # A repeat adds no parallax.
        scores = self._scores(target, points, among)
        if len(among) > _MAX_CANDIDATES:
            best = np.argsort(-_marginal_gains(scores), kind="stable")[:_MAX_CANDIDATES]
            among, scores = among[best], scores[best]
        scores *= np.stack([self._proxy_of(view).visibility(points) for view in among]) ** 3

        remaining = np.ones(len(among))
        for round_number in range(1, _ROUNDS + 1):
            gains = _marginal_gains(scores * remaining[:, None]) + 1e-12 * remaining * self._tie_breaker(target, among)
            order = np.argsort(-gains, kind="stable")
            if len(among) <= MAX_VIEWS:
                return Selection(among[order].tolist(), np.ones(len(among)))
            kept = round(len(among) * (MAX_VIEWS / len(among)) ** (round_number / _ROUNDS))
            remaining *= (gains / gains[order[kept - 1]]).clip(1e-6, 1) ** _ELIMINATION_POWER
        margins = np.log(gains[order[:MAX_VIEWS]] / gains[order[MAX_VIEWS]]) + 1e-6
        return Selection(among[order].tolist(), (margins / min(margins[1], np.log(_FULL_WEIGHT_RATIO))).clip(max=1))

    def _tie_breaker(self, target: Camera, among: np.ndarray) -> np.ndarray:
        """Orders by distance the views that see nothing of the target."""
        distances = np.linalg.norm(self._centres[among] - target.centre, axis=1)
        return 1 / (0.01 + distances / (distances.mean() + 1e-30))

    def _scores(self, target: Camera, points: Points, among: np.ndarray) -> Float[np.ndarray, "views points"]:
        """The angle between a view's ray and the target's, to the power -3. It falls to 0 outside the view's photo."""
        u, v, w = np.einsum("vij,pj->ivp", self._projections[among], np.column_stack([points, np.ones(len(points))]))
        inside = (0.5 - np.maximum(np.abs(u - w / 2), np.abs(v - w / 2)) / w.clip(min=1e-30)) / 0.06 + 0.5
        rays, baselines = points - target.centre, self._centres[among] - target.centre
        length, along = np.linalg.norm(rays, axis=1), np.einsum("vi,pi->vp", baselines, rays)
        view_length = np.sqrt((length**2 - 2 * along + np.square(baselines).sum(1)[:, None]).clip(min=1e-60))
        angle = np.sqrt((2 - 2 * (length**2 - along) / (length * view_length)).clip(min=0))
        penalised = angle + SCALE_PENALTY * np.abs(np.log(view_length / length)) + _MIN_ANGLE
        return inside.clip(0, 1) ** 3 / penalised**3


def _marginal_gains(scores: Float[np.ndarray, "views points"]) -> Float[np.ndarray, " views"]:
    """How much the soft minimum of the views' angles would grow without each view, in the mean over the points."""
    total = scores.sum(0)
    return (1 / np.cbrt(total - scores + _UNCOVERED_ANGLE**-3) - 1 / np.cbrt(total + _UNCOVERED_ANGLE**-3)).mean(1)
