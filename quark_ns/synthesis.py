"""Drawing new views of a scene with a network whose weights stay as they are."""

from dataclasses import dataclass
from functools import lru_cache

import torch

from ns_common.camera import Camera
from ns_common.rendering import BLACK, Colour, Rendering
from quark_ns.ldm import LayeredDepthMap
from quark_ns.network.quark import Encoded, Quark
from quark_ns.renderer import render
from quark_ns.scene import Scene
from quark_ns.sources import MAX_VIEWS, SourceViews


@dataclass(frozen=True)
class Prediction:
    views: list[int]
    """The capture's photos in use, the most useful first."""
    sources: SourceViews
    ldm: LayeredDepthMap


class Synthesizer:
    """It keeps each photo's features, so make a new one when the weights change."""

    def __init__(self, network: Quark, scene: Scene) -> None:
        self._network, self.scene = network, scene
        self._features = lru_cache(max(MAX_VIEWS, scene.cached_views))(
            lambda view: network.encoder([scene.textures(view).reduced])
        )

    def predict(self, target: Camera, without: int | None = None) -> Prediction:
        """`without` names a photo that may not be a source."""
        choice = self.scene.choose(target, without)
        return self.predict_from(
            self.scene.sources(self.scene.frustum(target), choice.views, choice.fades), choice.views
        )

    @torch.no_grad()
    def predict_from(self, sources: SourceViews, views: list[int]) -> Prediction:
        pyramid = [torch.cat(level) for level in zip(*map(self._features, views), strict=True)]
        encoded = Encoded(pyramid, self._network.start.new_tensor(sources.warps))
        grid = self._network.preset.volume_grid(sources.frustum.camera)
        return Prediction(views, sources, self._network(sources, encoded, grid).ldm)

    def render(self, target: Camera, background: Colour = BLACK, without: int | None = None) -> Rendering:
        prediction = self.predict(target, without)
        return render(prediction.ldm, prediction.sources, background)
