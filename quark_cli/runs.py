"""Opening a run wherever it is now."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ns_common.errors import UserError
from ns_common.native.device import best_device
from ns_common.training import Plan, State, checkpoint
from ns_common.training.record import RunRecord

if TYPE_CHECKING:
    from ns_common.host.pipeline import CapturePipeline


def is_run(path: Path) -> bool:
    """Says whether a path is a run's folder, its config.yml, its folder of checkpoints, or a checkpoint."""
    if path.is_file():
        return path.suffix in (".ckpt", ".yml")
    return (path / checkpoint.FOLDER).is_dir() or bool(checkpoint.list_checkpoints(path))


@dataclass(frozen=True)
class Run:
    """A stored run, as one of its checkpoints has it."""

    folder: Path
    engine: str
    state: State
    record: RunRecord

    @staticmethod
    def open(path: Path) -> "Run":
        """Opens a run by any path that `is_run` takes. Neither nerfstudio nor the capture is loaded."""
        found = checkpoint.load(checkpoint.find(path), mapped=True)
        return Run(found.run, found.engine, found.state, found.record)

    def config(self) -> Any:
        """Reads the run's config.yml, in which its capture's place may be edited. A lone checkpoint has a copy."""
        from ns_common.host.run.config_file import parse_config, read_config

        path = self.folder / "config.yml"
        return (
            read_config(path) if path.exists() or not self.record.settings else parse_config(self.record.settings, path)
        )

    def pipeline(self, data: Path | None) -> "CapturePipeline":
        """Builds the pipeline that draws and scores the run. `data` is its capture, if that has moved."""
        from ns_common.host.data.captures import StoredRun

        config = self.config().pipeline
        config.datamanager.data = data or config.datamanager.data
        if not config.datamanager.data.exists():
            raise UserError(f"The run's capture is not at {config.datamanager.data}. Name its place with --data.")
        # Weights that were trained across captures serve any that is named.
        config.datamanager.stored_run = StoredRun(self.record, data_named=data is not None)
        pipeline = config.setup(device=best_device(), test_mode="test")
        pipeline.open(Plan(self.state["steps_done"]), self.state)
        return pipeline.eval()
