"""The base of both methods' nerfstudio models. A model holds no parameters: it draws what its engine has trained."""

import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import Model, ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor
from tyro.conf import Suppress

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.errors import UserError, reported
from ns_common.host.data.cameras import from_nerfstudio
from ns_common.host.stock.checkpoints import allow_numpy_scalars
from ns_common.host.stock.exports import refuse_unsupported_export
from ns_common.host.viewer.icons import read_icons_once
from ns_common.host.viewer.offline import serve_offline_pages
from ns_common.host.viewer.setup import ViewerSetup
from ns_common.native.toolchain import require_compilers
from ns_common.rendering import BLACK, Colour, Rendering
from ns_common.training import Plan, State, Training

# Every ns-* command imports our methods, and so this module, before it loads a checkpoint of any method.
allow_numpy_scalars()


@dataclass
class EngineModelConfig(ModelConfig):
    """The settings that the models of both methods have."""

    SERVES_ANY_CAPTURE: ClassVar[bool] = False
    """Whether the model draws captures that it was not trained on."""

    color_corrected_metrics: bool = False
    """Also score each held-out view after fitting its colours to the photo's."""

    # These settings of the base class are for models that cast rays, so they are hidden.
    enable_collider: Suppress[bool] = False
    collider_params: Suppress[dict[str, float] | None] = None
    loss_coefficients: Suppress[dict[str, float]] = field(default_factory=dict)
    eval_num_rays_per_chunk: Suppress[int] = 4096
    prompt: Suppress[str | None] = None

    @property
    def background(self) -> Colour:
        """The colour behind the scene in training and in scoring."""
        return BLACK

    def steps_for(self, capture: Capture) -> int:
        """Returns the number of steps to train for, when the user has named none."""
        raise UserError("This method needs a number for max-num-iterations.")

    def check_gpu(self) -> None:
        """Refuses a machine that cannot build the GPU's kernels."""
        require_compilers(cuda=True)


class EngineModel(Model):
    """The adapter between an engine and nerfstudio's trainer, viewer, renderer and exporter."""

    config: EngineModelConfig
    engine: Training
    ENGINE: ClassVar[str]
    """The engine's name, which is stored in its checkpoints."""

    def populate_modules(self) -> None:
        refuse_unsupported_export(has_gaussians=isinstance(self, SplatfactoModel))
        self._viewer_background = self.config.background
        self.viewer_setup = ViewerSetup()
        read_icons_once()
        serve_offline_pages()

    @abstractmethod
    def open(
        self, capture: Capture, plan: Plan, state: State | None, training_captures: Sequence[Capture] = ()
    ) -> None:
        """Sets `engine` to a new run on the training photos, or to the one that `state` holds.

        If there are `training_captures`, it trains on those alone, and only draws `capture`.
        """

    def show(self, capture: Capture) -> None:
        """Draws another capture from now on. Only a model that trains across captures is asked to."""
        raise NotImplementedError

    @abstractmethod
    def draw(self, camera: Camera, background: Colour) -> Rendering:
        """Renders the view that is scored. The next call may overwrite its tensors."""

    def statistics(self) -> dict[str, float]:
        """Returns the figures to log beside the loss."""
        return {}

    def set_background(self, background_color: Tensor) -> None:
        """Sets the viewer's background. Training and scoring keep the configured one."""
        self._viewer_background = tuple(background_color.tolist())

    @abstractmethod
    def outputs(self, camera: Camera, background: Colour, crop: OrientedBox | None) -> dict[str, Tensor]:
        """Renders the images that the viewer and `ns-render` offer, by their names."""

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        override = renderers.BACKGROUND_COLOR_OVERRIDE
        with reported():
            # The viewer's threads preview any lens as a pinhole. A command must not write such a frame.
            if threading.current_thread() is threading.main_thread() and not _is_perspective(camera):
                raise UserError("Only perspective cameras can be rendered.")
            background = self._viewer_background if override is None else tuple(override.tolist())
            return self.outputs(from_nerfstudio(camera)[0], background, obb_box)

    def get_outputs(self, ray_bundle: Any) -> dict[str, Any]:
        return self.get_outputs_for_camera(ray_bundle)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        """Returns the image with straight alpha, which takes the background out of its colours again."""
        colour, alpha = outputs[output_name], outputs["accumulation"]
        straight = (colour - (1 - alpha) * colour.new_tensor(self._viewer_background)) / alpha.clamp(min=1e-6)
        return torch.cat([straight.clamp(0, 1), alpha], -1)


def as_outputs(rendering: Rendering) -> dict[str, Tensor]:
    """Converts a rendering to nerfstudio's outputs.

    Empty pixels get the farthest depth, so that they hide nothing in the viewer.
    """
    return {
        "rgb": rendering.colour.clamp(0, 1).permute(1, 2, 0).contiguous(),
        "depth": rendering.depth.where(rendering.alpha > 0, rendering.depth.max())[..., None],
        "accumulation": rendering.alpha.clamp(0, 1)[..., None],
    }


def _is_perspective(camera: Any) -> bool:
    return isinstance(camera, Cameras) and bool((camera.camera_type == CameraType.PERSPECTIVE.value).all())
