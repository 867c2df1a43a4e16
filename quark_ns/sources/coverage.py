"""Choosing a target's sources by how well they cover it. The choice changes smoothly with the pose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from jaxtyping import Float, Int

from ns_common.camera import Camera, centres
from ns_common.capture.sparse_points import Points
from quark_ns.sources.proxy_geometry import rough_surface
from quark_ns.sources.source_views import MAX_VIEWS, SCALE_PENALTY

_CANDIDATES = 48
_LEAST_ANGLE, _UNCOVERED_ANGLE = 0.01, 1.5
_ROUNDS, _BOWING = 6, 0.5
_FADE_RATIO = 2.0


@dataclass(frozen=True)
class Choice:
    ranking: list[int]
    """Photos, the most useful first."""
    fades: Float[np.ndarray, " views"]
    """Of the first few, which are the sources."""

    @property
    def views(self) -> list[int]:
        return self.ranking[: len(self.fades)]


class Coverage:
    def __init__(self, cameras: Sequence[Camera], sparse_points: Points) -> None:
        self._projections = np.stack([camera.projection for camera in cameras])
        self._positions = centres(cameras)
        self._viewpoints = np.unique(self._projections.reshape(len(cameras), -1), axis=0, return_inverse=True)[
            1
        ].ravel()
        self.surface_of = cache(lambda view: rough_surface(cameras[view], sparse_points))
        self.surface_at = lru_cache(1)(lambda target: rough_surface(target, sparse_points))

    def choose(self, target: Camera, among: Int[np.ndarray, " n"]) -> Choice:
        """A view is worth what the probes would lose without it. Those worth least bow out round by round,
        which raises the worth of any that then cover a region alone."""
        among = np.sort(among[np.unique(self._viewpoints[among], return_index=True)[1]])  # A repeat adds no parallax.
        probes = self.surface_at(target).points()
        quality = self._quality(target, probes, among)
        if len(among) > _CANDIDATES:
            best = np.argsort(-_worth(quality), kind="stable")[:_CANDIDATES]
            among, quality = among[best], quality[best]
        quality *= np.stack([self.surface_of(view).clearness(probes) for view in among]) ** 3

        presence = np.ones(len(among))
        for turn in range(1, _ROUNDS + 1):
            worth = _worth(quality * presence[:, None]) + 1e-12 * presence * self._nearness(target, among)
            order = np.argsort(-worth, kind="stable")
            if len(among) <= MAX_VIEWS:
                return Choice(among[order].tolist(), np.ones(len(among)))
            kept = round(len(among) * (MAX_VIEWS / len(among)) ** (turn / _ROUNDS))
            presence *= (worth / worth[order[kept - 1]]).clip(1e-6, 1) ** _BOWING
        margins = np.log(worth[order[:MAX_VIEWS]] / worth[order[MAX_VIEWS]]) + 1e-6
        return Choice(among[order].tolist(), (margins / min(margins[1], np.log(_FADE_RATIO))).clip(max=1))

    def _nearness(self, target: Camera, among: np.ndarray) -> np.ndarray:
        distances = np.linalg.norm(self._positions[among] - target.centre, axis=1)
        return 1 / (0.01 + distances / (distances.mean() + 1e-30))

    def _quality(self, target: Camera, probes: Points, among: np.ndarray) -> Float[np.ndarray, "views probes"]:
        """The angle between a view's ray and the target's, to the power -3; 0 outside its photo."""
        u, v, w = np.einsum("vij,pj->ivp", self._projections[among], np.column_stack([probes, np.ones(len(probes))]))
        inside = (0.5 - np.maximum(np.abs(u - w / 2), np.abs(v - w / 2)) / w.clip(min=1e-30)) / 0.06 + 0.5
        own, others = probes - target.centre, self._positions[among] - target.centre
        own_length, along = np.linalg.norm(own, axis=1), np.einsum("vi,pi->vp", others, own)
        length = np.sqrt((own_length**2 - 2 * along + np.square(others).sum(1)[:, None]).clip(min=1e-60))
        angle = np.sqrt((2 - 2 * (own_length**2 - along) / (own_length * length)).clip(min=0))
        return (
            inside.clip(0, 1) ** 3 / (angle + SCALE_PENALTY * np.abs(np.log(length / own_length)) + _LEAST_ANGLE) ** 3
        )


def _worth(quality: Float[np.ndarray, "views probes"]) -> Float[np.ndarray, " views"]:
    """How much wider the probes' best angles would be without each view."""
    total = quality.sum(0)
    return (1 / np.cbrt(total - quality + _UNCOVERED_ANGLE**-3) - 1 / np.cbrt(total + _UNCOVERED_ANGLE**-3)).mean(1)
