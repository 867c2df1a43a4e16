"""Drawing new views of a scene, with a network whose weights stay as they are."""

from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import torch

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.rendering import BLACK, Colour, Rendering
from quark_ns.cuda.structs import MAX_VIEWS
from quark_ns.network.batch import Batch
from quark_ns.network.quark import Quark
from quark_ns.rendering.cuda_graphs import Graphed
from quark_ns.rendering.ldm import LayeredDepthMap
from quark_ns.rendering.renderer import RenderInputs, render
from quark_ns.sources.batching import make_batch
from quark_ns.sources.scene import Scene
from quark_ns.sources.source_views import SourceViews
from quark_ns.weights import SHIPPED, load_weights


@dataclass(frozen=True)
class SelectedSources:
    """The source views of a target, and which of the capture's photos they are."""

    views: list[int]
    """The photos' indices, with the most useful first."""
    sources: SourceViews


class Synthesizer:
    """Draws any view of a scene. It caches each photo's features, so make a new one when the weights change."""

    def __init__(self, network: Quark, scene: Scene) -> None:
        self.network, self.scene = network, scene
        cached = lru_cache(max(MAX_VIEWS, scene.cached_views))
        self.features = cached(lambda pyramid: network.encoder(pyramid.encoder_input[None, None]))
        self.uses_graphs = scene.device.type == "cuda"
        self._graphed = Graphed(partial(_frame, network))

    @staticmethod
    def of(capture: Capture, device: torch.device | str, weights: Path = SHIPPED) -> "Synthesizer":
        network = load_weights(weights).to(device)
        return Synthesizer(network, Scene(capture, network.preset, device))

    def render(self, target: Camera, background: Colour = BLACK, without: int | None = None) -> Rendering:
        """Selects the target's sources, and draws it. `without` is the index of a photo that may not be a source."""
        return self.draw(self.select(target, without).sources, background)

    def select(self, target: Camera, without: int | None = None) -> SelectedSources:
        selection = self.scene.select(target, without)
        sources = self.scene.sources(self.scene.frustum(target), selection.views, selection.weights)
        return SelectedSources(selection.views, sources)

    @torch.no_grad()
    def predict(self, sources: SourceViews) -> LayeredDepthMap:
        """The LDM in the frustum of these sources' target."""
        return self.network(self._batch(sources)).ldm[0]

    @torch.no_grad()
    def draw(self, sources: SourceViews, background: Colour = BLACK) -> Rendering:
        """Predicts the LDM of these sources' target, and renders it."""
        inputs = self._batch(sources), RenderInputs.of(sources, background)
        return self._graphed(*inputs) if self.uses_graphs else _frame(self.network, *inputs)

    def _batch(self, sources: SourceViews) -> Batch:
        levels = zip(*map(self.features, sources.pyramids), strict=True)
        return make_batch(sources, self.network.preset, features=tuple(torch.cat(level, 1) for level in levels))


def _frame(network: Quark, batch: Batch, inputs: RenderInputs) -> Rendering:
    return render(network(batch).ldm[0], inputs)
