"""What `quark export` and `quark view` take: a splat file, a splat run, or a scene that Quark draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rich.progress import track

from gs_ns.editing import mesh
from gs_ns.editing.transform import Similarity
from gs_ns.formats import format_of, is_splat_file, load_splats
from gs_ns.splats import Splats
from gs_ns.training import ENGINE, trained_cameras
from ns_common.camera import Camera
from ns_common.errors import UserError
from ns_common.limits import DEFAULT_SIDE
from ns_common.native.device import best_device
from ns_common.rendering import Rendering
from ns_common.training import State
from quark_cli.runs import Run, is_run

if TYPE_CHECKING:
    from quark_ns.rendering.synthesis import Synthesizer


class Placed(NamedTuple):
    splats: Splats
    upright: Similarity
    """To a frame whose z is up."""
    own: Similarity
    """To the coordinates of the capture, or of the file."""


@dataclass(frozen=True)
class SplatFile:
    path: Path

    def splats(self, polish_steps: int | None = None) -> Placed:
        return Placed(load_splats(self.path), format_of(self.path).axes.T, np.eye(4))

    def fused(self, detail: int) -> tuple[Any, Similarity]:
        raise UserError("A splat file has no cameras to fuse points or a mesh from. Name a run or a capture.")


@dataclass(frozen=True)
class SplatRun:
    state: State

    def splats(self, polish_steps: int | None = None) -> Placed:
        return Placed(Splats.of_run(self.state), np.eye(4), np.linalg.inv(self.state["placement"].numpy()))

    def fused(self, detail: int) -> tuple[Any, Similarity]:
        splats, _, own = self.splats()
        return _fused(splats.to(best_device()).render, trained_cameras(self.state), detail), own


@dataclass(frozen=True)
class QuarkScene:
    pipeline: Any

    def splats(self, polish_steps: int | None = None) -> Placed:
        from gs_ns.editing.bake import POLISH_STEPS, bake

        if len({camera.time for camera in self._synthesizer.scene.capture.cameras}) > 1:
            print("This scene moves, and splats do not: what moves will blur.")
        print("Baking Quark's depths into splats.", flush=True)
        steps = POLISH_STEPS if polish_steps is None else polish_steps
        return Placed(bake(self._synthesizer, steps, partial(track, description="Polishing")), np.eye(4), self._own)

    def fused(self, detail: int) -> tuple[Any, Similarity]:
        return _fused(self._synthesizer.render, list(self._synthesizer.scene.capture.cameras), detail), self._own

    @property
    def _synthesizer(self) -> "Synthesizer":
        return self.pipeline.model.synthesizer()

    @property
    def _own(self) -> Similarity:
        return np.linalg.inv(self._synthesizer.scene.capture.world_transform)


def open_source(
    path: Path, data: Path | None, weights: Path | None = None, max_photo_side: int = DEFAULT_SIDE
) -> SplatFile | SplatRun | QuarkScene:
    if weights and (is_splat_file(path) or is_run(path)):
        raise UserError(f"--weights is for a capture, and {path} is not one.")
    if is_splat_file(path):
        return SplatFile(path)
    if is_run(path):
        run = Run.open(path)
        return SplatRun(run.state) if run.engine == ENGINE else QuarkScene(run.pipeline(data))
    if path.is_file() and path.suffix.lower() != ".json":
        format_of(path)
    from quark_cli.scenes import open_scene

    return QuarkScene(open_scene(path, weights, max_photo_side))


def _fused(draw: Callable[[Camera], Rendering], cameras: list[Camera], detail: int) -> Any:
    return mesh.fuse(draw, cameras, detail, partial(track, description="Drawing depths"))
