"""What a training run looks like from outside, for either engine."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

State = dict[str, Any]
"""Tensors and plain values alone, so that it loads with `weights_only=True`."""


@dataclass(frozen=True)
class Plan:
    steps: int
    """The length of the whole run, however often it is stopped and resumed."""
    seed: int = 0

    def random(self, step: int) -> np.random.Generator:
        """Each step has its own stream, so a checkpoint needs no random state."""
        return np.random.default_rng([self.seed, 0, step])

    def view(self, step: int, views: int) -> int:
        """The view for a step, counted from 1: every view once, in a new order each round."""
        lap, place = divmod(step - 1, views)
        return int(np.random.default_rng([self.seed, 1, lap]).permutation(views)[place])


class Training(Protocol):
    steps_done: int

    def step(self) -> Tensor:
        """Takes one step, and returns its loss."""

    def state_dict(self) -> State:
        """All that it takes to go on."""
