"""Training the network, one step at a time."""

from copy import deepcopy
from functools import cached_property

import torch
from torch import Tensor, nn

from ns_common.errors import UserError
from ns_common.image.perceptual import load_lpips
from ns_common.native.threads import ThreadPool
from ns_common.training import Plan, State, distributed
from quark_ns.data.datasets import Dataset
from quark_ns.data.sampler import random_crop
from quark_ns.network.presets import BY_TITLE
from quark_ns.network.quark import Quark
from quark_ns.training.losses import crop_loss
from quark_ns.training.recipe import Recipe
from quark_ns.training.soap import Soap
from quark_ns.training.state import VERSION, upgraded
from quark_ns.weights.names import from_stored, to_stored

ENGINE = "quark-ldm"
"""The name that Quark's checkpoints carry."""

_ADAM_BETAS = 0.9, 0.99
"""The second is lower than Adam's default, since runs are short."""
_MAX_GRADIENT_NORM = 2.0
"""Each crop's gradient is clipped to this norm, so that one hard crop cannot dominate a small batch."""
_AVERAGED_SHARE = 0.03
"""The weights that draw are a moving average over about this share of the steps so far."""


class QuarkTraining:
    """A training run. It starts from `network`, or from `state`, which an earlier run's `state_dict` gave.

    `network` holds the weights that draw, and is updated in place. Only its parameters that require a gradient learn.
    A state from another kind of run gives only its weights: the optimiser starts afresh, and the learning rate warms
    up and decays over the steps that remain. The optimiser is not built until it is needed, so a run that is opened
    only to draw has none.
    """

    def __init__(
        self, network: Quark, dataset: Dataset, recipe: Recipe, plan: Plan, state: State | None = None
    ) -> None:
        recipe.check()
        if recipe.batch < distributed.world_size():
            raise UserError(
                f"A batch of {recipe.batch} cannot be shared by {distributed.world_size()} processes. Raise batch."
            )
        self.network, self.dataset, self.recipe, self.plan = network, dataset, recipe, plan
        self.steps_done = self._schedule_start = 0
        self._resumed: State = {}
        if state is None:
            return
        state = upgraded(state)
        continues = self._continues(state)
        if state["preset"] != network.preset.title or (continues and state["optimizer_name"] != recipe.optimizer):
            raise UserError("This checkpoint is of another network or optimiser. Use the flags that trained it.")
        network.load_state_dict(from_stored(state["network"]))
        self.steps_done = self._schedule_start = state["steps_done"]
        if continues:
            self._resumed, self._schedule_start = state, state["schedule_start"]

    def _continues(self, state: State) -> bool:
        """Whether the state is of this kind of run, so that its optimiser and its schedule go on."""
        return "fine_tuning" not in state

    @cached_property
    def learner(self) -> Quark:
        """The copy of the network that the optimiser updates."""
        learner = deepcopy(self.network)
        if self._resumed:
            stored = from_stored(self._resumed["learner"])
            learner.load_state_dict({name: stored[name] for name in _trainable(learner)}, strict=False)
        return learner

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        named, stored = _trainable(self.learner), from_stored(self._resumed.get("optimizer", {}))
        optimizer = (
            Soap(named.values())
            if self.recipe.optimizer == "soap"
            else torch.optim.AdamW(named.values(), betas=_ADAM_BETAS, fused=True)
        )
        moments = {index: stored[name] for index, name in enumerate(named) if name in stored}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        return optimizer

    @cached_property
    def _pool(self) -> ThreadPool:
        """On a CPU each crop gets its own cores, since a crop's operations are too small to share out well."""
        crops = -(-self.recipe.batch // distributed.world_size())
        return ThreadPool(crops if self.network.device.type == "cpu" else 1)

    def step(self) -> Tensor:
        """Takes one step, and returns the mean loss of its crops."""
        step, recipe, plan = self.steps_done + 1, self.recipe, self.plan
        progress = step - self._schedule_start, plan.steps - self._schedule_start
        scale, parameters = recipe.scale_at(*progress), list(_trainable(self.learner).values())
        numbers = distributed.shard(distributed.batch_numbers(step, recipe.batch))
        samples = {number: self.dataset.sample(number, scale) for number in numbers}
        lpips = load_lpips(parameters[0].device) if recipe.uses_lpips(*progress) else None

        def loss_and_gradient(number: int) -> tuple[Tensor, Tensor]:
            """One crop's loss, and its clipped gradient as one vector. A gradient that is not finite becomes zero."""
            side, rng = round(recipe.crop * scale), plan.random(number)
            crop = random_crop(samples[number], self.network.preset, side, recipe.source_pool, rng)
            loss = crop_loss(self.learner, crop, recipe, lpips)
            parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
            gradient = torch.cat([part.flatten() for part in parts])
            return loss.detach(), (gradient / (gradient.norm() / _MAX_GRADIENT_NORM).clamp(min=1)).nan_to_num_(0)

        sizes = [parameter.numel() for parameter in parameters]
        loss, gradient = parameters[0].new_zeros(()), parameters[0].new_zeros(sum(sizes))
        for own_loss, own_gradient in self._pool.map(loss_and_gradient, numbers):
            loss, gradient = loss + own_loss / recipe.batch, gradient + own_gradient / recipe.batch
        distributed.all_reduce_sum(loss, gradient)
        for parameter, part in zip(parameters, gradient.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)
        self.optimizer.param_groups[0]["lr"] = recipe.rate_at(*progress)
        self.optimizer.step()
        with torch.no_grad():
            for average, parameter in zip(_trainable(self.network).values(), parameters, strict=True):
                average.lerp_(parameter, 1 / (1 + _AVERAGED_SHARE * progress[0]))
        self.steps_done = step
        return loss

    def state_dict(self) -> State:
        """All that it takes to go on. `quark_ns.training.state` describes the format."""
        names = list(to_stored(_trainable(self.learner)))
        return {
            "version": VERSION,
            "steps_done": self.steps_done,
            "schedule_start": self._schedule_start,
            "preset": self.network.preset.title,
            "network": to_stored(self.network.state_dict()),
            "learner": to_stored(self.learner.state_dict()),
            "optimizer_name": self.recipe.optimizer,
            "optimizer": {names[index]: moments for index, moments in self.optimizer.state_dict()["state"].items()},
        }


def trained_network(state: State) -> Quark:
    """The network that draws for the run whose state this is."""
    state = upgraded(state)
    network = Quark(BY_TITLE[state["preset"]])
    network.load_state_dict(from_stored(state["network"]))
    return network


def _trainable(network: Quark) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
