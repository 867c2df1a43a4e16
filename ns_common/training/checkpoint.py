"""Checkpoint files: versioned, written atomically, and read without running code."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ns_common.errors import UserError
from ns_common.files import written
from ns_common.training import State
from ns_common.training.record import RunRecord

FORMAT_VERSION = 2
FOLDER = "nerfstudio_models"
"""Where a run keeps its checkpoints."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    engine: str
    state: State
    record: RunRecord

    @property
    def run(self) -> Path:
        """The folder of its run."""
        return self.path.absolute().parents[1]

    def state_for(self, engine: str) -> State:
        if self.engine != engine:
            raise UserError(f"This checkpoint is for {self.engine}, not for {engine}.")
        return self.state


def path_for(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def list_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(f"step-{'[0-9]' * 9}.ckpt"))


def step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def find(run: Path, step: int | None = None) -> Path:
    """The last checkpoint of a run, or that of `step`, wherever the run has been moved.

    `run` is its folder, its config.yml, its folder of checkpoints, or one of them.
    """
    if run.suffix == ".ckpt":
        return run
    folder = run.parent if run.is_file() else run
    if not (found := list_checkpoints(folder) or list_checkpoints(folder / FOLDER)):
        raise UserError(f"There is no checkpoint in {run}. A run's folder is outputs/CAPTURE/METHOD/TIMESTAMP.")
    return found[-1] if step is None else path_for(found[-1].parent, step)


def write(folder: Path, engine: str, state: State, record: RunRecord) -> Path:
    """nerfstudio names a checkpoint after its last step, counted from 0, and hands `pipeline` to the pipeline."""
    step = max(0, state["steps_done"] - 1)
    path = path_for(folder, step)
    contents = {"version": FORMAT_VERSION, "engine": engine, "state": state, "record": record.stored()}
    try:
        # nerfstudio takes everything in the folder for a checkpoint, so the unfinished one stays outside.
        with written(path, folder.parent) as scratch, scratch.open("wb") as file:
            try:
                torch.save({"step": step, "pipeline": contents}, file)
            except RuntimeError as error:  # This is how torch reports a full disk.
                raise OSError(str(error.__context__ or error)) from error
    except UserError as error:
        raise UserError(f"{error} Earlier checkpoints are unharmed.") from error
    return path


def load(path: Path, mapped: bool = False) -> Checkpoint:
    """Opens a checkpoint of any format. If `mapped`, a tensor is read only when it is used."""
    try:
        contents = dict(torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)["pipeline"])
    except FileNotFoundError as error:
        raise UserError(f"There is no checkpoint at {path}.") from error
    except (OSError, RuntimeError, EOFError, LookupError, TypeError, ValueError, pickle.UnpicklingError) as error:
        raise UserError(f"{path} is truncated, or is not a quark-ns checkpoint.") from error
    if any(tensor.nbytes > tensor.untyped_storage().nbytes() for tensor in _tensors(contents)):
        raise UserError(f"{path} claims an absurd size: a tensor has more numbers than the file holds for it.")
    if "engine" not in contents:
        raise UserError(f"{path} is a checkpoint of another method than quark-ns's.")
    if contents.get("version") not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{path} has format {contents.get('version')}. Upgrade quark-ns to open it.")
    try:
        return Checkpoint(path, contents["engine"], contents["state"], _record(contents, path))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path} is damaged: its record of the run cannot be read ({error!r}).") from error


def read(path: Path, engine: str) -> State:
    """The state in a checkpoint of this engine."""
    return load(path).state_for(engine)


def _record(contents: State, path: Path) -> RunRecord:
    """Format 1 had no record. Its settings are in the config.yml of its run."""
    if contents["version"] > 1:
        return RunRecord.from_stored(contents["record"])
    config = path.absolute().parent.with_name("config.yml")
    return RunRecord.of_format_1(config.read_text("utf8") if config.is_file() else None, contents["state"])


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
