"""Fitting Gaussians to a capture, one step at a time. This is Algorithm 1 of the paper."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gs_ns import budget
from gs_ns.gaussians import Gaussians
from gs_ns.initialisation import initialise
from gs_ns.raster.contract import Options
from gs_ns.recipe import Recipe
from gs_ns.splats import Splats
from gs_ns.training import batching, density, surgery
from gs_ns.training.adam import Trainable
from gs_ns.training.density import Densification, Statistics
from gs_ns.training.objective import Objective, ViewLoss
from gs_ns.training.state import RunState
from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.native.workspace import Workspace
from ns_common.training import Plan, State, distributed

ENGINE = "quark-gs"
"""The name that the checkpoints of both splat methods carry."""


class SplatTraining:
    """A run that fits Gaussians to a capture's photos.

    It goes on from `state`, if an earlier run's `state_dict` is given. Otherwise it starts from the Gaussians `seeds`,
    or from those that the recipe asks for.
    """

    def __init__(
        self,
        capture: Capture,
        recipe: Recipe,
        plan: Plan,
        device: torch.device | str = "cpu",
        state: State | None = None,
        seeds: Gaussians | None = None,
    ) -> None:
        recipe.check()
        self.capture, self.recipe, self.plan = capture, recipe.for_run(plan.steps), plan
        self.device = torch.device(device)
        start = RunState.unpack(state, self.device) if state else self._first_state(seeds)
        self.steps_done = start.steps_done
        self.extent = start.extent
        self.trainable = start.trainable
        self.statistics = start.statistics
        self.options = Options(start.near, recipe.rasterize_mode == "antialiased")
        self._stored_corrections = start.corrections
        self._workspace = Workspace()
        self._warned_of_memory = False
        if self.steps_done < plan.steps:
            self.objective  # noqa: B018  A fault in its settings is reported now, before the first step.

    @property
    def gaussians(self) -> Gaussians:
        return self.trainable.gaussians

    @property
    def splats(self) -> Splats:
        return Splats(self.gaussians, self.options.antialiased, self.options.near)

    @cached_property
    def objective(self) -> Objective:
        """The loss. It is made only when training needs it, since a finished run may be drawn with other cameras."""
        objective = Objective(self.capture, self.recipe, self.options, self.device)
        for name, correction in objective.corrections.items():
            if stored := self._stored_corrections.get(name):
                for tensor, value in zip(correction.learned, stored, strict=True):
                    if tensor.shape != value.shape:
                        raise UserError(f"This run learned {name} of another shape. Use the flags that trained it.")
                    tensor.copy_(value)
        return objective

    def step(self) -> Tensor:
        """Takes one step of Adam on a batch of views, controls the density if that is due, and returns the loss."""
        step, recipe, plan = self.steps_done + 1, self.recipe, self.plan
        degree = min(max(step // recipe.sh_degree_interval, self.gaussians.sh_degree), recipe.sh_degree)
        if degree != self.gaussians.sh_degree:
            self.trainable = self.trainable.map(lambda gaussians: gaussians.with_sh_degree(degree))

        numbers = distributed.batch_numbers(step, recipe.batch or distributed.world_size())
        views = {number: plan.view(number, len(self.capture.cameras)) for number in numbers}

        def view_loss(number: int) -> ViewLoss:
            return self.objective(self.gaussians, views[number], step, plan.random(number))

        statistics = self.statistics if step < recipe.stop_split_at else None
        batch = batching.accumulate(numbers, view_loss, self.gaussians, self.objective, statistics)
        self.trainable.update(batch.gradients, batch.rows, self._learning_rates(step), step, recipe.lazy_adam)
        for name, correction in self.objective.corrections.items():
            for view, gradient in zip(views.values(), batch.corrections[name], strict=True):
                correction.update(view, gradient, step / max(step, plan.steps))

        if density.densifies_at(step, plan.steps, recipe):
            self._densify(step)
        if density.resets_at(step, plan.steps, recipe):
            seen = density.in_view(self.gaussians.means, self.capture.cameras)
            surgery.cap_opacity(self.trainable, density.RESET_OPACITY, seen)
        self.steps_done = step
        return batch.loss

    def state_dict(self) -> State:
        """All that the run needs to go on, as tensors and plain values."""
        return RunState(
            steps_done=self.steps_done,
            trainable=self.trainable,
            statistics=self.statistics,
            corrections={name: correction.learned for name, correction in self.objective.corrections.items()},
            extent=self.extent,
            near=self.options.near,
            antialiased=self.options.antialiased,
            cameras=list(self.capture.cameras),
            world_transform=self.capture.world_transform,
        ).pack()

    def _first_state(self, seeds: Gaussians | None) -> RunState:
        """The state before the first step. One process initialises it for all."""
        capture, recipe, rng = self.capture, self.recipe, self.plan.random(0)
        gaussians, extent, near = distributed.broadcast(lambda: initialise(capture, recipe, rng, self.device, seeds))
        gaussians = gaussians.map(lambda tensor: tensor.to(self.device))
        return RunState(
            steps_done=0,
            trainable=Trainable.fresh(gaussians),
            statistics=Statistics.empty(gaussians),
            corrections={},
            extent=extent,
            near=near,
            antialiased=recipe.rasterize_mode == "antialiased",
            cameras=list(capture.cameras),
            world_transform=capture.world_transform,
        )

    @cached_property
    def _memory_limit(self) -> int:
        """The number of Gaussians that fit in the memory of every process."""
        return distributed.minimum(len(self.gaussians) + budget.what_fits(self.device))

    def _densify(self, step: int) -> None:
        limit = self._memory_limit
        max_count = min(limit, budget.allowed_at(step, len(self.gaussians), self.capture, self.recipe))
        camera = self.capture.cameras[0].scaled(self.recipe.scale_at(step))
        longer_side = max(camera.width, camera.height)
        now = Densification(step, self.extent, self.capture.cameras, longer_side, max_count, self.plan.random(step))
        self.trainable = density.densify(self.trainable, self.statistics, now, self.recipe, self._workspace)
        self.statistics = Statistics.empty(self.gaussians)
        if not len(self.gaussians):
            raise UserError(f"Every Gaussian was pruned at step {step}. Do the poses belong to these photos?")
        if len(self.gaussians) > limit - self.recipe.n_split_samples and not self._warned_of_memory:
            self._warned_of_memory = True
            print(f"The memory holds about {limit:,} Gaussians, so the scene grows no further. Training goes on.")

    def _learning_rates(self, step: int) -> list[np.ndarray]:
        """For each of the Gaussians' tensors, the rate of each number in a row."""
        rates = self.recipe.learning_rates
        sh = np.repeat([rates.sh_dc, rates.sh_rest], [3, 3 * self.gaussians.sh.shape[1] - 3])
        means = rates.means_at(step) * self.extent
        return [np.full(3, means), np.full(3, rates.scales), np.full(4, rates.quats), np.full(1, rates.opacities), sh]
