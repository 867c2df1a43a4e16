"""Drawing new views of a scene with a network whose weights stay as they are."""

from dataclasses import dataclass
from functools import lru_cache

import torch

from ns_common.camera import Camera
from ns_common.rendering import BLACK, Colour, Rendering
from quark_ns.cuda.kernels import composite
from quark_ns.ldm import LayeredDepthMap
from quark_ns.network.quark import Encoded, Quark
from quark_ns.scene import CACHED_VIEWS, Scene
from quark_ns.sources import MAX_VIEWS, SourceViews


@dataclass(frozen=True)
class Prediction:
    views: list[int]
    """The capture's photos in use, nearest first."""
    sources: SourceViews
    ldm: LayeredDepthMap


class Synthesizer:
    """It keeps each photo's features, so make a new one when the weights change."""

    def __init__(self, network: Quark, scene: Scene) -> None:
        self._network, self._scene = network, scene
        self._features = lru_cache(CACHED_VIEWS)(lambda view: network.encoder([scene.textures(view)[1]]))

    @torch.no_grad()
    def predict(self, target: Camera) -> Prediction:
        frustum = self._scene.frustum(target)
        views = self._scene.nearest(frustum)[:MAX_VIEWS]
        sources = self._scene.sources(frustum, views)
        pyramid = [torch.cat(level) for level in zip(*map(self._features, views), strict=True)]
        encoded = Encoded(pyramid, pyramid[0].new_tensor(sources.warps))
        return Prediction(views, sources, self._network(sources, encoded, self._network.preset.volume_grid(target)))

    def render(self, target: Camera, background: Colour = BLACK) -> Rendering:
        prediction = self.predict(target)
        return composite(prediction.ldm, prediction.sources, background)
