"""quark-gs's model. It is a SplatfactoModel only so that `ns-export` and the viewer's export panel accept it."""

from collections.abc import Sequence

from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor

from gs_ns.gaussians import SH_DC
from gs_ns.raster import render
from gs_ns.recipe import Recipe
from gs_ns.training import ENGINE, SplatTraining
from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.host.model import EngineModel, as_outputs
from ns_common.native.workspace import Workspace
from ns_common.rendering import Colour, Rendering
from ns_common.training import Plan, State

_VIEWER_POINTS = 50_000
"""The most means that the viewer sends to the browser as a hidden point cloud. Millions would break the connection."""


class SplatModel(EngineModel, SplatfactoModel):
    """nerfstudio's view of a `SplatTraining`. A stored config.yml names this class."""

    ENGINE = ENGINE
    config: Recipe  # type: ignore[assignment]
    engine: SplatTraining

    def open(
        self, capture: Capture, plan: Plan, state: State | None, training_captures: Sequence[Capture] = ()
    ) -> None:
        if training_captures:
            raise UserError("--data holds several captures, and splats are fitted to one. Name that one's folder.")
        self.engine = SplatTraining(capture, self.config, plan, self.device, state)
        self._workspace = Workspace()

    def draw(self, camera: Camera, background: Colour) -> Rendering:
        return render(self.engine.gaussians, camera, background, self.engine.options, self._workspace)

    def outputs(self, camera: Camera, background: Colour, crop: OrientedBox | None) -> dict[str, Tensor]:
        gaussians = self.engine.gaussians
        if crop is not None:
            gaussians = gaussians[crop.within(gaussians.means).flatten()]
        return as_outputs(render(gaussians, camera, background, self.engine.options, self._workspace))

    def statistics(self) -> dict[str, float]:
        return {"gaussian_count": len(self.engine.gaussians)}

    def get_training_callbacks(self, training_callback_attributes: object) -> list:
        return []

    # What the exporter reads, by splatfacto's names.

    @property
    def means(self) -> Tensor:
        """The Gaussians' means, or a sample of them while the viewer is serving."""
        means = self.engine.gaussians.means
        return means[:: 1 + len(means) // _VIEWER_POINTS] if self.viewer_setup.is_serving else means

    @property
    def gauss_params(self) -> dict[str, Tensor]:
        gaussians = self.engine.gaussians
        return {
            "scales": gaussians.log_scales,
            "quats": gaussians.quats,
            "opacities": gaussians.logit_opacities[:, None],
            "features_dc": gaussians.sh[:, 0],
            "features_rest": gaussians.sh[:, 1:],
        }

    @property
    def shs_0(self) -> Tensor:
        return self.features_dc

    @property
    def shs_rest(self) -> Tensor:
        """The higher harmonics, with zeros for the bands that a short run has not reached."""
        return self.engine.gaussians.with_sh_degree(self.config.sh_degree).sh[:, 1:]

    @property
    def colors(self) -> Tensor:
        return self.features_dc * SH_DC + 0.5
