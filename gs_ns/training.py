"""Fitting Gaussians to a capture, one step at a time."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from gs_ns import density, seeding, surgery
from gs_ns.adam import Trainable
from gs_ns.density import Statistics
from gs_ns.gaussians import Gaussians
from gs_ns.raster import render_with_backward
from gs_ns.recipe import Recipe
from ns_common.camera import centres
from ns_common.capture import Capture
from ns_common.cpu.workspace import Workspace
from ns_common.errors import UserError
from ns_common.landmarks import Points, find_landmarks
from ns_common.photometric import photometric_loss
from ns_common.rendering import BLACK, WHITE, Colour
from ns_common.training import Plan, State

_NEAR = 0.04
"""A share of the extent: the paper's 0.2 at the scale that COLMAP gives a scene."""


class SplatTraining:
    """A run from its seeds, or from `state`, which an earlier run's `state_dict` gave."""

    def __init__(
        self,
        capture: Capture,
        recipe: Recipe,
        plan: Plan,
        device: torch.device | str = "cpu",
        state: State | None = None,
    ) -> None:
        recipe.check()
        self.capture, self.recipe, self.plan, self.device = capture, recipe, plan, device
        self._workspace = Workspace()
        if state is None:
            state = _first_state(capture, recipe, plan)
        self.steps_done: int = state["steps_done"]
        self.extent: float = state["extent"]
        self.near: float = state["near"]

        def tensors(part: str) -> State:
            return {name: tensor.to(device) for name, tensor in state[part].items()}

        self.trainable = Trainable(*(Gaussians(**tensors(part)) for part in ("gaussians", "mean", "square")))
        self.statistics = Statistics(**tensors("statistics"))

    @property
    def gaussians(self) -> Gaussians:
        return self.trainable.gaussians

    def step(self) -> Tensor:
        step, recipe = self.steps_done + 1, self.recipe
        rng = self.plan.random(step)
        degree = min(step // recipe.sh_degree_interval, recipe.sh_degree)
        if degree != self.gaussians.sh_degree:
            self.trainable = self.trainable.map(lambda gaussians: gaussians.with_sh_degree(degree))

        view = self.plan.view(step, len(self.capture.cameras))
        halvings = max(0, recipe.num_downscales - step // recipe.resolution_schedule)
        camera = self.capture.cameras[view].scaled(0.5**halvings)
        photo = self.capture.photos[view].resized(camera.width, camera.height).to(self.device)
        background = background_of(recipe)
        if photo.has_alpha or recipe.background_color == "random":
            background = (rng.random(), rng.random(), rng.random())

        rendering, backward = render_with_backward(self.gaussians, camera, background, self.near, self._workspace)
        loss = photometric_loss(rendering.colour, photo, background, recipe.ssim_lambda, self._workspace)
        gradients = backward(loss.gradient)
        self.trainable.update(gradients, self._rates(step), step)

        if step < recipe.stop_split_at:
            self.statistics.add(gradients, camera)
        if density.densifies_at(step, self.plan.steps, recipe):
            self.trainable = density.densify(
                self.trainable, self.statistics, step, self.extent, recipe, rng, self._workspace
            )
            self.statistics = Statistics.empty(self.gaussians)
            if not len(self.gaussians):
                raise UserError(f"Every Gaussian was pruned at step {step}. Do the poses belong to these photos?")
        if density.resets_at(step, self.plan.steps, recipe):
            surgery.cap_opacity(self.trainable, density.RESET_OPACITY)
        self.steps_done = step
        return loss.value

    def state_dict(self) -> State:
        return _state(self.steps_done, self.extent, self.near, self.trainable, self.statistics)

    def _rates(self, step: int) -> list[np.ndarray]:
        rates = self.recipe.learning_rates
        sh = np.repeat([rates.sh_dc, rates.sh_rest], [3, 3 * self.gaussians.sh.shape[1] - 3])
        means = rates.means_at(step) * self.extent
        return [np.full(3, means), np.full(3, rates.scales), np.full(4, rates.quats), np.full(1, rates.opacities), sh]


def background_of(recipe: Recipe) -> Colour:
    """The colour that a run is shown and scored on."""
    return WHITE if recipe.background_color == "white" else BLACK


def _state(steps_done: int, extent: float, near: float, trainable: Trainable, statistics: Statistics) -> State:
    parts = vars(trainable) | {"statistics": statistics}
    return {"steps_done": steps_done, "extent": extent, "near": near} | {
        name: vars(part) for name, part in parts.items()
    }


def _first_state(capture: Capture, recipe: Recipe, plan: Plan) -> State:
    if recipe.random_init:
        capture = replace(capture, points=capture.points[:0], point_colours=capture.point_colours[:0])
    landmarks = find_landmarks(capture)
    points, colours = capture.points, capture.point_colours
    if not len(points):
        points, colours = seeding.random_points(capture, landmarks, recipe.num_random, plan.random(0))
    gaussians = seeding.from_points(points, colours, capture.extent)
    return _state(
        0, capture.extent, _near_plane(capture, landmarks), Trainable.fresh(gaussians), Statistics.empty(gaussians)
    )


def _near_plane(capture: Capture, landmarks: Points) -> float:
    """A long walk has a large extent, yet passes close to what it shows. So that limits the plane too."""
    clearance = np.median(KDTree(landmarks).query(centres(capture.cameras), [10])[0])
    return min(_NEAR * capture.extent, 0.5 * float(clearance))
