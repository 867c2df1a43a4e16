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
from quark_ns.training.curriculum import OneScene
from quark_ns.training.recipe import Recipe
from quark_ns.training.training import QuarkTraining

_PHOTOS_A_JUDGE, _MOST_JUDGES = 9, 8
_SHARES = 0.0, 0.5, 0.75, 1.0


class FineTuning(QuarkTraining):
    """A few training photos, the judges, serve as sources but never as targets. After the last step they choose
    among the first weights, the last, and mixtures of the two."""

    def __init__(self, network: Quark, scene: Scene, recipe: Recipe, plan: Plan, state: State | None = None) -> None:
        count = len(scene.capture.cameras)
        if count < 2:
            raise UserError("Quark needs at least two training photos: one to draw, and one to draw it from.")
        judges = int(np.clip(round(count / _PHOTOS_A_JUDGE), 1, _MOST_JUDGES))
        self.scene, self.judges = scene, [(2 * judge + 1) * count // (2 * judges) for judge in range(judges)]
        self._first = deepcopy(network.state_dict()) if state is None else state["first"]
        targets = [view for view in range(count) if view not in self.judges]
        super().__init__(network, OneScene(scene, targets, network.preset, plan), recipe, plan, state)

    def step(self) -> Tensor:
        loss = super().step()
        if self.steps_done == self.plan.steps:
            last = deepcopy(self.network.state_dict())
            mixtures = [
                {name: torch.lerp(self._first[name].to(value), value, share) for name, value in last.items()}
                for share in _SHARES
            ]
            self.network.load_state_dict(max(mixtures, key=self._score))
        return loss

    def state_dict(self) -> State:
        return super().state_dict() | {"first": self._first}

    def _score(self, weights: dict[str, Tensor]) -> float:
        self.network.load_state_dict(weights)
        synthesizer, capture, total = Synthesizer(self.network, self.scene), self.scene.capture, 0.0
        for view in self.judges:
            photo = capture.photos[view].to(self.scene.device)
            image = synthesizer.render(capture.cameras[view], without=view).colour.clamp(0, 1)
            total += float(psnr(image, photo.over(BLACK), photo.mask))
        return total
