"""Checkpoint files: versioned, written atomically, and read without running code."""

import os
import pickle
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from ns_common.errors import UserError
from ns_common.training import State

FORMAT_VERSION = 1


def path_for(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def list_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(f"step-{'[0-9]' * 9}.ckpt"))


def step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def find(run: Path) -> Path:
    """The last checkpoint of a run, wherever it has been moved. Its config.yml is not read."""
    if run.suffix == ".ckpt":
        return run
    folder = run.parent if run.is_file() else run
    if not (found := list_checkpoints(folder) or list_checkpoints(folder / "nerfstudio_models")):
        raise UserError(f"There is no checkpoint in {run}. A run's folder is outputs/CAPTURE/METHOD/TIMESTAMP.")
    return found[-1]


def write(folder: Path, engine: str, state: State) -> Path:
    """nerfstudio names a checkpoint after its last step, counted from 0, and hands `pipeline` to the pipeline."""
    step = max(0, state["steps_done"] - 1)
    # nerfstudio takes every file in the folder for a checkpoint, so the unfinished one stays outside.
    unfinished, path = folder.with_name("checkpoint.partial"), path_for(folder, step)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as file:
            torch.save({"step": step, "pipeline": {"version": FORMAT_VERSION, "engine": engine, "state": state}}, file)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except (OSError, RuntimeError) as error:
        unfinished.unlink(missing_ok=True)
        raise UserError(f"Cannot write {path}: {error}. Earlier checkpoints are unharmed.") from error
    return path


def read(path: Path, engine: str) -> State:
    return unwrap(contents(path), engine)


def contents(path: Path, mapped: bool = False) -> State:
    """If `mapped`, a tensor is read only when it is used."""
    try:
        found = dict(torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)["pipeline"])
    except FileNotFoundError as error:
        raise UserError(f"There is no checkpoint at {path}.") from error
    except (OSError, RuntimeError, EOFError, LookupError, TypeError, ValueError, pickle.UnpicklingError) as error:
        raise UserError(f"{path} is truncated, or is not a quark-ns checkpoint.") from error
    if any(tensor.nbytes > tensor.untyped_storage().nbytes() for tensor in _tensors(found)):
        raise UserError(f"{path} claims an absurd size: a tensor has more numbers than the file holds for it.")
    return found


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def unwrap(contents: State, engine: str) -> State:
    if contents.get("engine") != engine:
        raise UserError(f"This checkpoint is for {contents.get('engine', 'another method')}, not for {engine}.")
    if contents.get("version") != FORMAT_VERSION:
        raise UserError(f"This checkpoint has format {contents.get('version')}. Upgrade quark-ns to open it.")
    return contents["state"]
