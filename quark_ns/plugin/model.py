"""quark-ldm's model: it draws from the training photos, and shows the viewer how."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.viewer.viewer_elements import ViewerSlider
from torch import Tensor

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.host.model import EngineModel, as_outputs
from ns_common.rendering import Colour, Rendering
from ns_common.training import Plan, State
from quark_ns.cuda.build import library
from quark_ns.data.datasets import LazyDataset, MultiSceneDataset
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.plugin.inspection import Readout, contact_sheet, single_layer
from quark_ns.plugin.settings import QuarkSettings
from quark_ns.rendering.cropping import cropped
from quark_ns.rendering.renderer import RenderInputs, render
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.training.fine_tuning import FineTuning
from quark_ns.training.training import ENGINE, QuarkTraining
from quark_ns.weights import SHIPPED, load_weights


class QuarkModel(EngineModel):
    """Fine-tunes on one capture or trains across several. Opened only to draw, it builds no optimiser or data set."""

    ENGINE = ENGINE
    config: QuarkSettings
    engine: QuarkTraining

    def open(
        self, capture: Capture, plan: Plan, state: State | None, training_captures: Sequence[Capture] = ()
    ) -> None:
        library(self.device)  # A missing compiler is reported now, not after training.
        config = self.config
        network = self._initial_network(plan.seed, resumed=state is not None).to(self.device)
        self.show(capture)
        if training_captures:
            dataset = LazyDataset(
                partial(MultiSceneDataset, training_captures, config.preset, config, plan, self.device)
            )
            self.engine = QuarkTraining(network, dataset, config, plan, state)
        else:
            self.engine = FineTuning(network, self._scene, config, plan, state)
        self.layer = ViewerSlider("Layer", 0, 0, config.preset.layers, 1, hint="1 is the farthest; 0 shows all")
        self.sources = Readout("Sources", "", disabled=True, hint="The photos in use, the most useful first")

    def show(self, capture: Capture) -> None:
        self._scene = Scene(capture, self.config.preset, self.device)
        self._cached: tuple[int, Synthesizer] | None = None

    def _initial_network(self, seed: int, resumed: bool) -> Quark:
        """The network that a new run starts from. A resumed run loads its checkpoint into it."""
        preset, weights = self.config.preset, self.config.weights
        if resumed or weights.lower() == "none" or (weights == "shipped" and preset != PRESETS["small"]):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                return Quark(preset)
        network = load_weights(SHIPPED if weights == "shipped" else Path(weights))
        if network.preset != preset:
            raise UserError(f"{weights} is for another network: {network.preset.title}; not {preset.title}.")
        return network

    def synthesizer(self) -> Synthesizer:
        """Draws the shown capture with the run's present weights."""
        if self._cached is None or self._cached[0] != self.engine.steps_done:
            scene = self.engine.scene if isinstance(self.engine, FineTuning) else self._scene
            self._cached = self.engine.steps_done, Synthesizer(self.engine.network, scene)
        return self._cached[1]

    def draw(self, camera: Camera, background: Colour) -> Rendering:
        return self.synthesizer().render(camera, background)

    def outputs(self, camera: Camera, background: Colour, crop: OrientedBox | None) -> dict[str, Tensor]:
        synthesizer = self.synthesizer()
        selected = synthesizer.select(camera)
        sources = selected.sources
        if crop is None and not self.layer.value:
            outputs = as_outputs(synthesizer.draw(sources, background))
        else:
            ldm = synthesizer.predict(sources)
            ldm = ldm if crop is None else cropped(ldm, sources.frustum, crop.within)
            ldm = single_layer(ldm, self.layer.value - 1) if self.layer.value else ldm
            outputs = as_outputs(render(ldm, RenderInputs.of(sources, background)))
        # nerfstudio takes depth along the ray from every model but splatfacto.
        x = (torch.arange(camera.width, device=self.device) + 0.5 - camera.cx) / camera.fx
        y = (torch.arange(camera.height, device=self.device) + 0.5 - camera.cy) / camera.fy
        outputs["depth"] *= (1 + x.square() + y.square()[:, None]).sqrt()[..., None]
        if self.sources.gui_handle is not None:  # `ns-render dataset` would save every output.
            outputs["sources"] = contact_sheet(sources, outputs["rgb"])
            self.sources.value = ", ".join(self._scene.capture.names[view] for view in selected.views)
        return outputs
