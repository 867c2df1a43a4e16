"""Fitting Gaussians to a capture, one step at a time."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gs_ns import budget
from gs_ns.gaussians import Gaussians, from_state
from gs_ns.initialisation import start
from gs_ns.raster.contract import Options
from gs_ns.recipe import Recipe
from gs_ns.splats import Splats
from gs_ns.training import batching, density, surgery
from gs_ns.training.adam import Trainable
from gs_ns.training.density import Change, Statistics
from gs_ns.training.objective import Demand, Objective
from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.native.workspace import Workspace
from ns_common.training import Plan, State, distributed

ENGINE = "quark-gs"


class SplatTraining:
    """A run from its seeds, or from `state`, which an earlier run's `state_dict` gave."""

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
        self.device, self._workspace, self._full = torch.device(device), Workspace(), False
        self.steps_done: int = state["steps_done"] if state else 0
        self.extent: float = state["extent"] if state else capture.extent
        if state:
            near = state["near"]
            parts = from_state(*(self._here(state[part]) for part in ("gaussians", "mean", "square")))
            self.trainable, self.statistics = Trainable(*parts), Statistics(**self._here(state["statistics"]))
        else:
            first, near = distributed.broadcast(lambda: start(capture, recipe, plan.random(0), self.device, seeds))
            self.trainable = Trainable.fresh(Gaussians(**self._here(vars(first))))
            self.statistics = Statistics.empty(self.gaussians)
        self.options = Options(near, recipe.rasterize_mode == "antialiased")
        self._stored: State = state.get("corrections", {}) if state else {}
        if self.steps_done < plan.steps:
            self.objective  # noqa: B018  Its faults come out before the first step.

    @property
    def gaussians(self) -> Gaussians:
        return self.trainable.gaussians

    @property
    def splats(self) -> Splats:
        return Splats(self.gaussians, self.options.antialiased, self.options.near)

    @cached_property
    def objective(self) -> Objective:
        """Made when training needs it, since a run can be drawn with another capture's cameras."""
        objective = Objective(self.capture, self.recipe, self.options, self.device)
        for name, correction in objective.corrections.items():
            for part, stored in self._stored.get(name, {}).items():
                if stored.shape != (tensor := getattr(correction.learned, part)).shape:
                    raise UserError(f"This run learned {name} of another shape. Use the flags that trained it.")
                tensor.copy_(stored)
        return objective

    def step(self) -> Tensor:
        step, recipe, plan = self.steps_done + 1, self.recipe, self.plan
        degree = min(max(step // recipe.sh_degree_interval, self.gaussians.sh_degree), recipe.sh_degree)
        if degree != self.gaussians.sh_degree:
            self.trainable = self.trainable.map(lambda gaussians: gaussians.with_sh_degree(degree))

        numbers = distributed.batch_numbers(step, recipe.batch or distributed.world_size())
        views = {number: plan.view(number, len(self.capture.cameras)) for number in numbers}

        def demand(number: int) -> Demand:
            return self.objective(self.gaussians, views[number], step, plan.random(number))

        statistics = self.statistics if step < recipe.stop_split_at else None
        batch = batching.gather(numbers, demand, self.gaussians, self.objective, statistics)
        self.trainable.update(batch.gradients, batch.rows, self._rates(step), step, recipe.lazy_adam)
        for name, correction in self.objective.corrections.items():
            for view, gradient in zip(views.values(), batch.corrections[name], strict=True):
                correction.update(view, gradient, step / max(step, plan.steps))

        if density.densifies_at(step, plan.steps, recipe):
            self._densify(step)
        if density.resets_at(step, plan.steps, recipe):
            surgery.cap_opacity(self.trainable, density.RESET_OPACITY)
        self.steps_done = step
        return batch.loss

    def state_dict(self) -> State:
        parts = vars(self.trainable) | {"statistics": self.statistics}
        return {name: vars(part) for name, part in parts.items()} | {
            "steps_done": self.steps_done,
            "extent": self.extent,
            "near": self.options.near,
            "antialiased": self.options.antialiased,
            "placement": torch.tensor(self.capture.world_transform),
            "poses": self.capture.poses,
            "lenses": torch.tensor([(c.fx, c.fy, c.cx, c.cy, c.width, c.height) for c in self.capture.cameras]),
            "corrections": {name: vars(one.learned) for name, one in self.objective.corrections.items()},
        }

    def _here(self, tensors: State) -> State:
        return {name: tensor.to(self.device) for name, tensor in tensors.items()}

    @cached_property
    def _room(self) -> int:
        """The count that the smallest memory in the team holds."""
        return -distributed.maximum(-len(self.gaussians) - budget.what_fits(self.device))

    def _densify(self, step: int) -> None:
        most = min(self._room, budget.allowed_at(step, len(self.gaussians), self.capture, self.recipe))
        camera = self.capture.cameras[0].scaled(self.recipe.scale_at(step))
        change = Change(step, self.extent, max(camera.width, camera.height), most, self.plan.random(step))
        self.trainable = density.densify(self.trainable, self.statistics, change, self.recipe, self._workspace)
        self.statistics = Statistics.empty(self.gaussians)
        if not len(self.gaussians):
            raise UserError(f"Every Gaussian was pruned at step {step}. Do the poses belong to these photos?")
        if len(self.gaussians) > self._room - self.recipe.n_split_samples and not self._full:
            self._full = True
            print(f"The memory holds about {self._room:,} Gaussians, so the scene grows no further. Training goes on.")

    def _rates(self, step: int) -> list[np.ndarray]:
        rates = self.recipe.learning_rates
        sh = np.repeat([rates.sh_dc, rates.sh_rest], [3, 3 * self.gaussians.sh.shape[1] - 3])
        means = rates.means_at(step) * self.extent
        return [np.full(3, means), np.full(3, rates.scales), np.full(4, rates.quats), np.full(1, rates.opacities), sh]


def trained_cameras(state: State) -> list[Camera]:
    """Those of the training photos of the run whose state this is."""
    return [
        Camera(pose, fx, fy, cx, cy, round(width), round(height))
        for pose, (fx, fy, cx, cy, width, height) in zip(state["poses"].numpy(), state["lenses"].tolist(), strict=True)
    ]
