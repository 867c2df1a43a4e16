"""Training the network on a capture, one step at a time."""

from dataclasses import asdict

import torch
from torch import Tensor

from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.metrics import masked_mean
from ns_common.perceptual import load_lpips
from ns_common.rendering import BLACK
from ns_common.training import Plan, State
from quark_ns.network.presets import Preset
from quark_ns.network.quark import Encoded, Quark
from quark_ns.renderer import render
from quark_ns.scene import Scene
from quark_ns.training.recipe import L1_WEIGHT, Recipe
from quark_ns.training.sampler import draw_example

_BETAS = 0.9, 0.99
_LARGEST_GRADIENT_NORM = 1.0


class QuarkTraining:
    """A run from a new network, or from `state`, which an earlier run's `state_dict` gave."""

    def __init__(
        self,
        capture: Capture,
        preset: Preset,
        recipe: Recipe,
        plan: Plan,
        device: torch.device | str = "cpu",
        state: State | None = None,
    ) -> None:
        recipe.check()
        if len(capture.cameras) < 2:
            raise UserError("Quark needs at least two training photos: one to draw, and one to draw it from.")
        self.recipe, self.plan, self.scene = recipe, plan, Scene(capture, preset, device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(plan.seed)
            self.network = Quark(preset).to(device)
        self._optimizer = torch.optim.AdamW(self.network.parameters(), betas=_BETAS, fused=True)
        self.steps_done = 0
        if state is not None:
            if state["preset"] != asdict(preset):
                raise UserError("This checkpoint holds another network. Use the method and flags that trained it.")
            self.network.load_state_dict(state["network"])
            self._optimizer.load_state_dict(state["optimizer"])
            self.steps_done = state["steps_done"]

    def step(self) -> Tensor:
        step, network = self.steps_done + 1, self.network
        view = self.plan.view(step, len(self.scene.capture.cameras))
        example = draw_example(self.scene, view, network.preset, self.recipe, self.plan.random(step))
        encoded = Encoded(network.encoder(example.windows), network.start.new_tensor(example.window_warps))
        image = render(network(example.sources, encoded, example.grid), example.sources, BLACK).colour

        target, mask = example.target.over(BLACK), example.target.mask
        loss = L1_WEIGHT * masked_mean((image - target).abs(), mask)
        if self.recipe.uses_lpips(step, self.plan.steps) and (lpips := load_lpips(image.device)):
            loss = loss + lpips(image, target, mask)

        self._optimizer.zero_grad()
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(network.parameters(), _LARGEST_GRADIENT_NORM, foreach=True).isfinite():
            self._optimizer.param_groups[0]["lr"] = self.recipe.rate_at(step, self.plan.steps)
            self._optimizer.step()
        self.steps_done = step
        return loss.detach()

    def state_dict(self) -> State:
        return {
            "steps_done": self.steps_done,
            "preset": asdict(self.network.preset),
            "network": self.network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
        }
