"""The sources that Quark draws. Its network is imported only when one is used, so that splats convert quickly."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gs_ns.editing import mesh
from gs_ns.editing.export import FramedSplats
from gs_ns.editing.transform import Similarity
from ns_common.native.device import best_device
from quark_cli.runs import Run
from quark_cli.sources.progress import drawing_depths, polishing

if TYPE_CHECKING:
    from quark_ns.rendering.synthesis import Synthesizer


class QuarkScene(ABC):
    """A scene that Quark draws from photos."""

    @property
    @abstractmethod
    def pipeline(self) -> Any:
        """nerfstudio's pipeline, which its viewer needs."""

    @abstractmethod
    def synthesizer(self) -> "Synthesizer": ...

    def splats(self, polish_steps: int | None = None) -> FramedSplats:
        """Bakes the scene into splats."""
        from gs_ns.editing.bake import POLISH_STEPS, bake

        synthesizer = self.synthesizer()
        capture = synthesizer.scene.capture
        if len({camera.time for camera in capture.cameras}) > 1:
            print("This scene moves, and splats do not: what moves will blur.")
        print("Baking Quark's depths into splats.", flush=True)
        splats = bake(synthesizer, POLISH_STEPS if polish_steps is None else polish_steps, polishing)
        return FramedSplats.of_capture(splats, capture.world_transform)

    def fused(self, detail: int) -> tuple[Any, Similarity]:
        """Fuses the depth at the photos into a volume, and gives the capture's world transform with it."""
        synthesizer = self.synthesizer()
        capture = synthesizer.scene.capture
        return mesh.fuse(synthesizer.render, list(capture.cameras), detail, drawing_depths), capture.world_transform


@dataclass(frozen=True)
class QuarkRun(QuarkScene):
    """A quark-ldm run, which is drawn from its training photos with its own weights."""

    run: Run
    data: Path | None

    @cached_property
    def pipeline(self) -> Any:
        return self.run.pipeline(self.data)

    def synthesizer(self) -> "Synthesizer":
        return self.pipeline.model.synthesizer()


@dataclass(frozen=True)
class QuarkCapture(QuarkScene):
    """A capture with no run, which is drawn from all of its photos."""

    path: Path
    weights: Path | None
    max_photo_side: int

    @cached_property
    def pipeline(self) -> Any:
        from quark_cli.view.capture_pipeline import capture_pipeline

        return capture_pipeline(self.path, self.weights, self.max_photo_side)

    def synthesizer(self) -> "Synthesizer":
        from ns_common.layouts import LoadOptions, load_capture
        from quark_ns.rendering.synthesis import Synthesizer
        from quark_ns.weights import SHIPPED

        capture = load_capture(self.path, LoadOptions(max_photo_side=self.max_photo_side))
        return Synthesizer.of(capture, best_device(), self.weights or SHIPPED)
