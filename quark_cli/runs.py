"""Opening a run wherever it is now."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ns_common.errors import UserError
from ns_common.native.device import best_device
from ns_common.training import Plan, State, checkpoint

if TYPE_CHECKING:
    from ns_common.host.pipeline import CapturePipeline


def is_run(path: Path) -> bool:
    if path.is_file():
        return path.suffix in (".ckpt", ".yml")
    return (path / "nerfstudio_models").is_dir() or bool(checkpoint.list_checkpoints(path))


@dataclass(frozen=True)
class Run:
    folder: Path
    engine: str
    state: State

    @staticmethod
    def open(path: Path) -> "Run":
        """`path` is its folder, its config.yml or a checkpoint. Neither nerfstudio nor the capture is loaded."""
        file = checkpoint.find(path).absolute()
        contents = checkpoint.contents(file, mapped=True)
        if "engine" not in contents:
            raise UserError(f"{file} is a checkpoint of another method than quark-ns's.")
        return Run(file.parents[1], contents["engine"], checkpoint.unwrap(contents, contents["engine"]))

    def config(self) -> Any:
        from ns_common.host.config import RunConfig
        from ns_common.host.config_file import read_config

        if not isinstance(config := read_config(self.folder / "config.yml"), RunConfig):
            raise UserError(f"{self.folder / 'config.yml'} is not the config.yml of a quark-ns run.")
        return config

    def pipeline(self, data: Path | None) -> "CapturePipeline":
        """With its capture, which is at `data` if it has moved."""
        config = self.config().pipeline
        config.datamanager.data = data or config.datamanager.data
        if not config.datamanager.data.exists():
            raise UserError(f"The run's capture is not at {config.datamanager.data}. Name its place with --data.")
        pipeline = config.setup(device=best_device(), test_mode="test")
        pipeline.check_capture(self.state)
        pipeline.open(Plan(self.state["steps_done"]), self.state)
        return pipeline.eval()
