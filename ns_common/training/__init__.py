"""What a training run looks like from outside, for either engine."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

State = dict[str, Any]
"""A run's state holds only tensors and plain values, so that it loads with `weights_only=True`."""


@dataclass(frozen=True)
class Plan:
    """A run's length and seed, from which all its random choices follow."""

    steps: int
    """The length of the whole run, however often it is stopped and resumed."""
    seed: int = 0

    def random(self, step: int) -> np.random.Generator:
        """Gives a step's own random numbers. Since they follow from its number, a checkpoint needs no random state."""
        return np.random.default_rng([self.seed, 0, step])

    def view(self, step: int, views: int) -> int:
        """Picks the view for a step, counted from 1. Each epoch has every view once, in a new order."""
        epoch, place = divmod(step - 1, views)
        return int(np.random.default_rng([self.seed, 1, epoch]).permutation(views)[place])


class Training(Protocol):
    """An engine's training loop. `ns-train` and users' scripts drive it alike."""

    steps_done: int

    def step(self) -> Tensor:
        """Takes one step, and returns its loss."""

    def state_dict(self) -> State:
        """Gives everything that is needed to resume the run."""
