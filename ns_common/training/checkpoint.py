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
"""This release writes this version, and reads every earlier one. Version 2 added the run's record."""
FOLDER = "nerfstudio_models"
"""A run keeps its checkpoints in this folder, as nerfstudio's own methods do."""


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a checkpoint file: an engine's state, and the record of its run."""

    path: Path
    engine: str
    """This names the engine whose state it is."""
    state: State
    record: RunRecord

    @property
    def run(self) -> Path:
        """This is the folder of its run, if the file is still where training put it."""
        return self.path.absolute().parents[1]

    def state_for(self, engine: str) -> State:
        """Gives the state, or refuses if it is another engine's."""
        if self.engine != engine:
            raise UserError(f"This checkpoint is for {self.engine}, not for {engine}.")
        return self.state


def path_for(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def list_checkpoints(folder: Path) -> list[Path]:
    """Lists the checkpoints in a folder, with the earliest step first."""
    return sorted(folder.glob(f"step-{'[0-9]' * 9}.ckpt"))


def step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def find(run: Path, step: int | None = None) -> Path:
    """Finds the last checkpoint of a run, or that of `step`, wherever the run has been moved.

    `run` is its folder, its config.yml, its folder of checkpoints, or one of them.
    """
    if run.suffix == ".ckpt":
        return run
    folder = run.parent if run.is_file() else run
    if not (found := list_checkpoints(folder) or list_checkpoints(folder / FOLDER)):
        raise UserError(f"There is no checkpoint in {run}. A run's folder is outputs/CAPTURE/METHOD/TIMESTAMP.")
    return found[-1] if step is None else path_for(found[-1].parent, step)


def write(folder: Path, engine: str, state: State, record: RunRecord) -> Path:
    """Saves a checkpoint in `folder`, and returns its path.

    It follows nerfstudio, whose commands read it: the file is named after its last step, counted from 0, and all that
    the pipeline needs is under the key `pipeline`.
    """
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
    """Reads the state in a checkpoint, which must be this engine's."""
    return load(path).state_for(engine)


def _record(contents: State, path: Path) -> RunRecord:
    """Reads the run's record. Format 1 had none, so one is made from the state and the run's config.yml."""
    if contents["version"] > 1:
        return RunRecord.from_stored(contents["record"])
    config = path.absolute().parent.with_name("config.yml")
    return RunRecord.of_format_1(config.read_text("utf8") if config.is_file() else None, contents["state"])


def _tensors(value: object) -> Iterator[Tensor]:
    """Yields every tensor in nested dictionaries, lists and tuples."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
