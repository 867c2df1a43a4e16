"""The sources that are splats already."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gs_ns.editing import mesh
from gs_ns.editing.export import FramedSplats
from gs_ns.editing.transform import Similarity
from gs_ns.training.state import trained_cameras, trained_splats, world_transform
from ns_common.errors import UserError
from ns_common.native.device import best_device
from ns_common.training import State
from quark_cli.sources.progress import drawing_depths


@dataclass(frozen=True)
class SplatFile:
    """A file of splats, in any format."""

    path: Path

    def splats(self, polish_steps: int | None = None) -> FramedSplats:
        return FramedSplats.of_file(self.path)

    def fused(self, detail: int) -> tuple[Any, Similarity]:
        raise UserError("A splat file has no cameras to fuse points or a mesh from. Name a run or a capture.")


@dataclass(frozen=True)
class SplatRun:
    """A quark-gs or quark-gs-fast run. Its checkpoint holds its cameras, so it needs no capture."""

    state: State

    def splats(self, polish_steps: int | None = None) -> FramedSplats:
        return FramedSplats.of_capture(trained_splats(self.state), world_transform(self.state))

    def fused(self, detail: int) -> tuple[Any, Similarity]:
        draw = trained_splats(self.state).to(best_device()).render
        return mesh.fuse(draw, trained_cameras(self.state), detail, drawing_depths), world_transform(self.state)
