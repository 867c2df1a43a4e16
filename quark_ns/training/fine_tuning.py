"""Fitting to one capture, such that the run never ends worse than it began."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from ns_common.capture.sparse_points import Points
from ns_common.errors import UserError
from ns_common.image.metrics import psnr
from ns_common.rendering import BLACK
from ns_common.training import Plan, State, distributed
from quark_ns.data.datasets import Curriculum, ManyScenes, Mixture, OneScene
from quark_ns.network.quark import Quark
from quark_ns.rendering.depth_maps import DepthMap, agreement, depth_maps, spread_views
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.training.recipe import Recipe
from quark_ns.training.training import QuarkTraining

Weights = dict[str, Tensor]

_PHOTOS_A_JUDGE, _FEWEST_JUDGES, _MOST_JUDGES = 9, 2, 12
_SHARES = 0.0, 0.5, 0.75, 1.0
_PLENTY, _OWN_SHARES = 70, (0.35, 0.85)
"""With this many photos nearly all crops are the capture's own. Fewer would be learned by heart, so variations of
the capture and generated scenes make up the rest."""
_SURVEYED_VIEWS, _SURVEYED_PIXELS, _POINTS_A_VIEW = 320, 200_000, 8000
_SURVEYED_A_STEP = 4
"""Where the photos do not fit in memory. Reading them again for all views at once would hold the run for minutes."""


class FineTuning(QuarkTraining):
    """It first surveys the capture's surfaces, which guide the network from then on.

    A few training photos, the judges, serve as sources but never as targets. After the last step they choose among
    the last weights and their mixtures with the first. Unless one is clearly better, the run is as it began.
    """

    def __init__(self, network: Quark, scene: Scene, recipe: Recipe, plan: Plan, state: State | None = None) -> None:
        count = len(scene.capture.cameras)
        if count < 2:
            raise UserError("Quark needs at least two training photos: one to draw, and one to draw it from.")
        judges = min(count // 2, int(np.clip(round(count / _PHOTOS_A_JUDGE), _FEWEST_JUDGES, _MOST_JUDGES)))
        self.judges = [(2 * judge + 1) * count // (2 * judges) for judge in range(judges)]
        self._bare = self.scene = scene
        self._surveying: tuple[Synthesizer, list[DepthMap]] | None = None
        if state and state.get("surfaces") and scene.capture.has_poses(state["poses"]):
            self.scene = scene.with_surfaces([points.numpy() for points in state["surfaces"]])
        self._first = deepcopy((state or {}).get("first", network.state_dict()))
        if network.preset.prior and self._first["sweep.correction.weight"].any() and not recipe.whole_network:
            network.requires_grad_(False)  # That weight starts at zero, so this network has been trained.
            for stage in network.narrowing, network.layering, network.blending:
                stage.requires_grad_(True)
        super().__init__(network, self._lessons(recipe, plan), recipe, plan, state)

    def step(self) -> Tensor:
        wanted = not self.scene.surfaces and self.recipe.survey and self.network.preset.prior
        if wanted and (surfaces := distributed.broadcast(self._survey)):
            self.scene = self._bare.with_surfaces(surfaces)
            self.curriculum = self._lessons(self.recipe, self.plan)
        loss = super().step()
        if self.steps_done == self.plan.steps:
            self._judge(deepcopy(self.network.state_dict()))
        return loss

    def state_dict(self) -> State:
        surfaces = [torch.from_numpy(points) for points in self.scene.surfaces]
        return super().state_dict() | {"first": self._first, "surfaces": surfaces, "poses": self.scene.capture.poses}

    def _lessons(self, recipe: Recipe, plan: Plan) -> Curriculum:
        scene, count = self.scene, len(self.scene.capture.cameras)
        targets = [view for view in range(count) if view not in self.judges]
        others = ManyScenes([scene.capture.subset(targets)], scene.preset, recipe, plan, scene.device)
        share = float(np.clip(count / _PLENTY, *_OWN_SHARES)) if len(targets) > 1 else 1.0
        return Mixture(OneScene(scene, targets, plan), others, share)

    def _survey(self) -> Sequence[Points]:
        """Nothing until it is complete. It uses the first weights, so a resumed run can catch up."""
        count, step = len(self._bare.capture.cameras), self.steps_done + 1
        views = spread_views(count, _SURVEYED_VIEWS)
        if self._surveying is None:
            print(f"Surveying the scene's surfaces from {len(views)} photos.", flush=True)
            (network := deepcopy(self.network)).load_state_dict(self._first)
            self._surveying = Synthesizer(network, self._bare), []
        (synthesizer, maps), at_once = self._surveying, count <= self._bare.cached_views or step >= self.plan.steps
        due = len(views) if at_once else step * _SURVEYED_A_STEP
        maps += depth_maps(synthesizer, views[len(maps) : due], _SURVEYED_PIXELS)
        if len(maps) < len(views):
            return ()
        self._surveying, rng, surfaces = None, self.plan.random(0), [np.zeros((0, 3), np.float32)] * count
        for one in maps:
            points = one.points()
            chosen = rng.permutation(np.flatnonzero(agreement(one, points, maps) > 0))[:_POINTS_A_VIEW]
            surfaces[one.view] = points[chosen].astype(np.float32)
        return surfaces

    def _judge(self, last: Weights) -> None:
        before, best, surest = self._scores(self._first, self._bare), self._first, 0.0
        for share in _SHARES:
            mixture = {name: torch.lerp(self._first[name].to(value), value, share) for name, value in last.items()}
            gains = self._scores(mixture, self.scene) - before
            if (sure := gains.mean() - gains.std() / max(1, len(gains) - 1) ** 0.5) > surest:
                best, surest = mixture, sure
        if best is self._first:
            print("Training gave no clear gain on this capture, so the run keeps the weights that it began with.")
            self.scene = self._bare
        self.network.load_state_dict(best)

    def _scores(self, weights: Weights, scene: Scene) -> np.ndarray:
        self.network.load_state_dict(weights)
        synthesizer, capture, scores = Synthesizer(self.network, scene), scene.capture, []
        for view in self.judges:
            photo = capture.photos[view].to(scene.device)
            image = synthesizer.render(capture.cameras[view], without=view).colour.clamp(0, 1)
            scores.append(float(psnr(image, photo.over(BLACK), photo.mask)))
        return np.array(scores)
