"""Training the network, one step at a time."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import torch
from torch import Tensor

from ns_common.errors import UserError
from ns_common.image.perceptual import load_lpips
from ns_common.training import Plan, State, distributed
from quark_ns.data.datasets import Curriculum
from quark_ns.data.sampler import draw_example
from quark_ns.network.presets import BY_TITLE
from quark_ns.network.quark import Quark
from quark_ns.training.losses import example_loss
from quark_ns.training.recipe import Recipe
from quark_ns.training.soap import Soap

ENGINE = "quark-ldm"
_ADAM_BETAS = 0.9, 0.99
_LARGEST_GRADIENT_NORM = 2.0
_AVERAGED_SHARE = 0.03
"""The weights that draw are a running mean over about this share of the steps so far."""


class QuarkTraining:
    """A run that starts from `network`, or goes on from `state`, which an earlier run's `state_dict` gave.
    Only the parameters that require a gradient learn."""

    def __init__(
        self, network: Quark, curriculum: Curriculum, recipe: Recipe, plan: Plan, state: State | None = None
    ) -> None:
        recipe.check()
        if recipe.batch < distributed.world_size():
            raise UserError(
                f"A batch of {recipe.batch} cannot be shared by {distributed.world_size()} processes. Raise batch."
            )
        self.network, self.recipe, self.plan, self.curriculum = network, recipe, plan, curriculum
        self._learner = deepcopy(network)
        self._parameters = _learning(self._learner)
        self._optimizer: torch.optim.Optimizer = (
            Soap(self._parameters)
            if recipe.optimizer == "soap"
            else torch.optim.AdamW(self._parameters, betas=_ADAM_BETAS, fused=True)
        )
        self._map = _side_by_side(-(-recipe.batch // distributed.world_size())) if network.start.is_cpu else map
        self.steps_done = 0
        if state is not None:
            stored = state["preset"], state["optimizer_name"], len(state["optimizer"]["param_groups"][0]["params"])
            if stored != (network.preset.title, recipe.optimizer, len(self._parameters)):
                raise UserError("This checkpoint is of another network or optimiser. Use the flags that trained it.")
            network.load_state_dict(state["network"])
            self._learner.load_state_dict(state["learner"])
            self._optimizer.load_state_dict(state["optimizer"])
            self.steps_done = state["steps_done"]

    def step(self) -> Tensor:
        step, recipe, plan = self.steps_done + 1, self.recipe, self.plan
        scale = recipe.scale_at(step, plan.steps)
        numbers = distributed.shard(distributed.batch_numbers(step, recipe.batch))
        lessons = {number: self.curriculum.lesson(number, scale) for number in numbers}
        lpips = load_lpips(self.network.start.device) if recipe.uses_lpips(step, plan.steps) else None

        def learn(number: int) -> tuple[Tensor, Tensor]:
            """A crop's loss and gradient. No crop counts for more than its share, and a broken one for nothing."""
            example = draw_example(
                lessons[number],
                self.network.preset,
                round(recipe.crop * scale),
                recipe.source_pool,
                plan.random(number),
            )
            loss = example_loss(self._learner, example, recipe, lpips)
            parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
            gradient = torch.cat([part.flatten() for part in parts])
            return loss.detach(), (gradient / (gradient.norm() / _LARGEST_GRADIENT_NORM).clamp(min=1)).nan_to_num_(0)

        sizes = [parameter.numel() for parameter in self._parameters]
        loss, gradient = self.network.start.new_zeros(()), self.network.start.new_zeros(sum(sizes))
        for own_loss, own_gradient in self._map(learn, numbers):
            loss, gradient = loss + own_loss / recipe.batch, gradient + own_gradient / recipe.batch
        distributed.all_reduce_sum(loss, gradient)
        parts = gradient.split(sizes)
        for parameter, part in zip(self._parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)
        self._optimizer.param_groups[0]["lr"] = recipe.rate_at(step, plan.steps)
        self._optimizer.step()
        with torch.no_grad():
            for mean, parameter in zip(_learning(self.network), self._parameters, strict=True):
                mean.lerp_(parameter, 1 / (1 + _AVERAGED_SHARE * step))
        self.steps_done = step
        return loss

    def state_dict(self) -> State:
        return {
            "steps_done": self.steps_done,
            "preset": self.network.preset.title,
            "network": self.network.state_dict(),
            "learner": self._learner.state_dict(),
            "optimizer_name": self.recipe.optimizer,
            "optimizer": self._optimizer.state_dict(),
        }


def trained_network(state: State) -> Quark:
    """The network that draws for the run whose state this is."""
    network = Quark(BY_TITLE[state["preset"]])
    network.load_state_dict(state["network"])
    return network


def _learning(network: Quark) -> list[torch.nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def _side_by_side(batch: int) -> Callable[..., Iterable[tuple[Tensor, Tensor]]]:
    """A `map` that gives each crop its own cores. A crop's operations are too small to share out well."""
    threads = torch.get_num_threads()
    workers = min(batch, threads)

    def take_a_share() -> None:
        torch.get_num_threads()  # Its first call in a thread resets that thread's count.
        torch.set_num_threads(threads // workers)

    pool = ThreadPoolExecutor(workers, initializer=take_a_share)

    def mapped(function: Callable[[int], tuple[Tensor, Tensor]], numbers: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        results = list(pool.map(function, numbers))
        torch.set_num_threads(threads)  # Or threads that start later would get a worker's count.
        return results

    return mapped if workers > 1 else map
