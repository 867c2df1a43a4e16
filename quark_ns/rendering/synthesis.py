"""Drawing new views of a scene with a network whose weights stay as they are."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import torch
from torch import Tensor

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.rendering import BLACK, Colour, Rendering
from quark_ns.network.blending import shadow_size
from quark_ns.network.quark import Encoded, Quark
from quark_ns.rendering.cuda_graphs import Replay, fed
from quark_ns.rendering.ldm import LayeredDepthMap
from quark_ns.rendering.renderer import render
from quark_ns.sources.scene import Scene
from quark_ns.sources.source_views import MAX_VIEWS, SourceViews
from quark_ns.weights import SHIPPED, load_weights

_REPEATS = 3
"""A GPU captures a graph once so many frames in a row have had the same shapes."""


@dataclass(frozen=True)
class Chosen:
    views: list[int]
    """The capture's photos in use, the most useful first."""
    sources: SourceViews


class Synthesizer:
    """It keeps each photo's features, so make a new one when the weights change."""

    def __init__(self, network: Quark, scene: Scene) -> None:
        self.network, self.scene = network, scene
        self.features = lru_cache(max(MAX_VIEWS, scene.cached_views))(lambda own: network.encoder([own.reduced]))
        self.replays = scene.device.type == "cuda"
        self._last: tuple[Hashable, int] = None, 0
        self._replay: tuple[Hashable, Replay[Rendering]] | None = None

    @staticmethod
    def of(capture: Capture, device: torch.device | str, weights: Path = SHIPPED) -> "Synthesizer":
        network = load_weights(weights).to(device)
        return Synthesizer(network, Scene(capture, network.preset, device))

    def render(self, target: Camera, background: Colour = BLACK, without: int | None = None) -> Rendering:
        return self.draw(self.choose(target, without).sources, background)

    def choose(self, target: Camera, without: int | None = None) -> Chosen:
        """`without` names a photo that may not be a source."""
        choice = self.scene.choose(target, without)
        return Chosen(choice.views, self.scene.sources(self.scene.frustum(target), choice.views, choice.fades))

    @torch.no_grad()
    def predict(self, sources: SourceViews) -> LayeredDepthMap:
        pyramid = [fed(sources, partial(self._level, level)) for level in range(len(self.network.encoder.levels))]
        encoded = Encoded(pyramid, fed(sources, lambda own: own.warps))
        return self.network(sources, encoded, self.network.preset.volume_grid(sources.frustum.camera)).ldm

    @torch.no_grad()
    def draw(self, sources: SourceViews, background: Colour = BLACK) -> Rendering:
        def frame(own: SourceViews) -> Rendering:
            return render(self.predict(own), own, background)

        if not self.replays or any(textures.has_alpha for textures in sources.textures):
            return frame(sources)
        camera, prior = sources.frustum.camera, self.network.preset.prior
        shadows = prior and shadow_size(sources, 2 * prior.zoom * self.network.preset.volume_grid(camera)[1])
        shapes = camera.width, camera.height, len(sources.cameras), shadows, background
        self._last = shapes, (self._last[1] + 1 if self._last[0] == shapes else 1)
        if self._replay is None or self._replay[0] != shapes:
            if self._last[1] < _REPEATS:
                return frame(sources)
            self._replay = None  # Its memory is free for the next.
            self._replay = shapes, Replay(frame, sources)
        return Rendering(*map(torch.clone, vars(self._replay[1](sources)).values()))

    def _level(self, level: int, sources: SourceViews) -> Tensor:
        return torch.cat([self.features(textures)[level] for textures in sources.textures])
