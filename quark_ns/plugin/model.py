"""quark-ldm's model: it draws from the training photos, and shows the viewer how."""

from typing import TYPE_CHECKING

import torch
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.viewer.viewer_elements import ViewerSlider
from torch import Tensor

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.host.model import EngineModel, as_outputs
from ns_common.rendering import Colour, Rendering
from ns_common.training import Plan, State
from quark_ns.cuda.build import library
from quark_ns.cuda.kernels import composite
from quark_ns.plugin.inspection import Readout, contact_sheet, cropped, single_layer
from quark_ns.synthesis import Synthesizer
from quark_ns.training.training import QuarkTraining

if TYPE_CHECKING:
    from quark_ns.plugin.config import QuarkModelConfig


class QuarkModel(EngineModel):
    ENGINE = "quark-ldm"
    config: "QuarkModelConfig"
    engine: QuarkTraining

    def open(self, capture: Capture, plan: Plan, state: State | None) -> None:
        library(self.device)  # A missing compiler is reported now, not after training.
        preset = self.config.preset
        self.engine = QuarkTraining(capture, preset, self.config, plan, self.device, state)
        self._frozen: tuple[int, Synthesizer] | None = None
        self.layer = ViewerSlider("Layer", 0, 0, preset.steps[-1].layers, 1, hint="1 is the farthest; 0 shows all")
        self.sources = Readout("Sources", "", disabled=True, hint="The photos in use, nearest first")

    def _synthesizer(self) -> Synthesizer:
        if self._frozen is None or self._frozen[0] != self.engine.steps_done:
            self._frozen = self.engine.steps_done, Synthesizer(self.engine.network, self.engine.scene)
        return self._frozen[1]

    def draw(self, camera: Camera, background: Colour) -> Rendering:
        return self._synthesizer().render(camera, background)

    def outputs(self, camera: Camera, background: Colour, crop: OrientedBox | None) -> dict[str, Tensor]:
        prediction = self._synthesizer().predict(camera)
        ldm, sources = prediction.ldm, prediction.sources
        if crop is not None:
            ldm = cropped(ldm, sources.frustum, crop)
        if self.layer.value:
            ldm = single_layer(ldm, self.layer.value - 1)
        outputs = as_outputs(composite(ldm, sources, background))
        # nerfstudio takes depth along the ray from every model but splatfacto.
        x = (torch.arange(camera.width, device=self.device) + 0.5 - camera.cx) / camera.fx
        y = (torch.arange(camera.height, device=self.device) + 0.5 - camera.cy) / camera.fy
        outputs["depth"] *= (1 + x.square() + y.square()[:, None]).sqrt()[..., None]
        if self.sources.gui_handle is not None:  # `ns-render dataset` would save every output.
            outputs["sources"] = contact_sheet(sources, outputs["rgb"])
            self.sources.value = ", ".join(self.engine.scene.capture.names[view] for view in prediction.views)
        return outputs
