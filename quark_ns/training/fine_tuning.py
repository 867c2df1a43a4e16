"""Training on one capture, such that the run never ends worse than it began."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from ns_common.errors import UserError
from ns_common.metrics import psnr
from ns_common.rendering import BLACK
from ns_common.training import Plan, State
from quark_ns.network.quark import Quark
from quark_ns.scene import Scene
from quark_ns.synthesis import Synthesizer
from quark_ns.training.curriculum import ManyScenes, Mixture, OneScene
from quark_ns.training.recipe import Recipe
from quark_ns.training.training import QuarkTraining

Weights = dict[str, Tensor]

_PHOTOS_A_JUDGE, _FEWEST_JUDGES, _MOST_JUDGES = 9, 2, 12
_SHARES = 0.5, 0.75, 1.0
_PLENTY, _OWN_SHARES = 70, (0.35, 0.85)
"""With this many photos nearly all crops are the capture's own. Fewer would be learned by heart, so variations of
the capture and generated scenes make up the rest."""


class FineTuning(QuarkTraining):
    """A few training photos, the judges, serve as sources but never as targets. After the last step they choose
    among the last weights and their mixtures with the first. Unless one is clearly better, the first stay."""

    def __init__(self, network: Quark, scene: Scene, recipe: Recipe, plan: Plan, state: State | None = None) -> None:
        count = len(scene.capture.cameras)
        if count < 2:
            raise UserError("Quark needs at least two training photos: one to draw, and one to draw it from.")
        judges = min(count // 2, int(np.clip(round(count / _PHOTOS_A_JUDGE), _FEWEST_JUDGES, _MOST_JUDGES)))
        self.scene, self.judges = scene, [(2 * judge + 1) * count // (2 * judges) for judge in range(judges)]
        targets = [view for view in range(count) if view not in self.judges]
        own = OneScene(scene, targets, network.preset, plan)
        others = ManyScenes([scene.capture.subset(targets)], network.preset, recipe, plan, scene.device)
        share = float(np.clip(count / _PLENTY, *_OWN_SHARES)) if len(targets) > 1 else 1.0
        super().__init__(network, Mixture(own, others, share), recipe, plan, state)
        self._first = deepcopy((state or {}).get("first", network.state_dict()))

    def step(self) -> Tensor:
        loss = super().step()
        if self.steps_done == self.plan.steps:
            self.network.load_state_dict(self._best(deepcopy(self.network.state_dict())))
        return loss

    def state_dict(self) -> State:
        return super().state_dict() | {"first": self._first}

    def _best(self, last: Weights) -> Weights:
        before, best, surest = self._scores(self._first), self._first, 0.0
        for share in _SHARES:
            mixture = {name: torch.lerp(self._first[name].to(value), value, share) for name, value in last.items()}
            gains = self._scores(mixture) - before
            if (sure := gains.mean() - gains.std() / max(1, len(gains) - 1) ** 0.5) > surest:
                best, surest = mixture, sure
        if best is self._first:
            print("Training gave no clear gain on this capture, so the run keeps the weights that it began with.")
        return best

    def _scores(self, weights: Weights) -> np.ndarray:
        self.network.load_state_dict(weights)
        synthesizer, capture, scores = Synthesizer(self.network, self.scene), self.scene.capture, []
        for view in self.judges:
            photo = capture.photos[view].to(self.scene.device)
            image = synthesizer.render(capture.cameras[view], without=view).colour.clamp(0, 1)
            scores.append(float(psnr(image, photo.over(BLACK), photo.mask)))
        return np.array(scores)
