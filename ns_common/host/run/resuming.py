"""Resuming a run with its own settings. A flag that is given anew wins, and is reported."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from ns_common.errors import UserError
from ns_common.host.data.captures import StoredRun
from ns_common.host.run.config_file import parse_config
from ns_common.training.checkpoint import Checkpoint

_INHERITED = (
    "max_num_iterations",
    "steps_per_save",
    "steps_per_eval_image",
    "steps_per_eval_all_images",
    "save_only_latest_checkpoint",
    "machine.seed",
    "pipeline.model",
    "pipeline.datamanager",
)
"""A resumed run keeps these settings. Its output folder, devices, viewer and logging are up to each command."""
_NOT_SETTINGS = "_target", "data", "dataparser", "background", "stored_run"
"""These fields are not merged, since no flag sets them or they are dealt with separately."""
_FREE_PARSER_SETTINGS = "downscale_factor", "depth_unit_scale_factor", "scene_scale", "load_3D_points"
"""A resumed run may change these settings of its dataparser. Any other may decide the split or the world."""


@dataclass(frozen=True)
class _Change:
    """A setting in which the command differs from the run that it resumes."""

    flag: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.flag} {self.new} (it was {self.old})"


def inherit_settings(config: Any, resumed: Checkpoint, arguments: Sequence[str]) -> list[str]:
    """Gives `config` the settings of the run that it resumes, and returns a line for each that is changed.

    A setting counts as given anew if its flag is among the command's `arguments`, or if it is not the default of the
    run's method. So naming another method changes the settings in which the two methods differ.
    """
    from nerfstudio.configs.method_configs import all_methods  # It imports our methods, and so this module.

    record, datamanager = resumed.record, config.pipeline.datamanager
    if record.settings is None:
        datamanager.stored_run = StoredRun(record, data_named=True)
        return ["This checkpoint has no config.yml beside it, so its settings are those of this command."]
    stored = parse_config(record.settings, resumed.run / "config.yml")
    if type(stored.pipeline.model) is not type(config.pipeline.model):
        raise UserError(f"This checkpoint is for {stored.method_name}, not for {config.method_name}.")
    flags = {word.partition("=")[0].replace("_", "-") for word in arguments}
    default: Any = all_methods.get(stored.method_name, stored)

    changes: list[_Change] = []
    for path in _INHERITED:
        *owners, name = path.split(".")
        given, own, usual = (_at(one, owners) for one in (config, stored, default))
        values = (getattr(one, name) for one in (given, own, usual))
        setattr(given, name, _merged(*values, _flag(path), flags, changes))  # type: ignore[call-arg]

    datamanager, own = config.pipeline.datamanager, stored.pipeline.datamanager
    data = _named_data(datamanager, flags) or own.data
    datamanager.dataparser, parser_changes = _merged_parser(
        datamanager.dataparser, own.dataparser, default.pipeline.datamanager.dataparser, flags
    )
    rearranged = [one for one in parser_changes if one.flag not in map(_flag, _FREE_PARSER_SETTINGS)]
    if rearranged and record.has_one_capture:
        raise UserError(
            f"A run keeps its split and its world transform, so it cannot resume with {rearranged[0]}. Train a new run."
        )
    if rearranged or tuple(datamanager.held_out_captures) != tuple(own.held_out_captures):
        record = record if record.has_one_capture else record.without_captures()
    if data_named := data.resolve() != own.data.resolve():
        changes.append(_Change("--data", own.data, data))
    elif not data.exists():
        raise UserError(f"The run's capture is not at {data}. Name its place with --data.")
    datamanager.data, datamanager.stored_run = data, StoredRun(record, data_named)
    return [f"This command changes a setting of the run: {change}." for change in changes + parser_changes]


def _at(config: Any, path: Sequence[str]) -> Any:
    """Follows a path of attribute names."""
    return _at(getattr(config, path[0]), path[1:]) if path else config


def _flag(path: str) -> str:
    return "--" + path.replace("_", "-")


def _settings(config: Any) -> Iterator[str]:
    return (field.name for field in fields(config) if field.name not in _NOT_SETTINGS)


def _merged(given: Any, stored: Any, default: Any, flag: str, flags: set[str], changes: list[_Change]) -> Any:
    """Gives the stored value, unless the setting was given anew. A change is appended to `changes`.

    A group of settings is merged one setting at a time. `flags` holds the words of the command.
    """
    if is_dataclass(given) and not isinstance(given, type):
        merged = {}
        for name in _settings(given):
            values = getattr(given, name), getattr(stored, name), getattr(default, name)
            inner = f"{flag}.{name.replace('_', '-')}" if flag else _flag(name)
            merged[name] = _merged(*values, inner, flags, changes)
        return replace(given, **merged)
    if flag not in flags and given == default:
        return stored
    if given != stored:
        changes.append(_Change(flag, stored, given))
    return given


def _merged_parser(given: Any, stored: Any, default: Any, flags: set[str]) -> tuple[Any, list[_Change]]:
    """Gives the dataparser to resume with, and the ways in which it differs from the stored one.

    A dataparser that the command names starts from its own defaults, and its flags have no prefix.
    """
    changes: list[_Change] = []
    if replace(given, data=default.data) == default:
        return stored, changes
    if type(given) is not type(stored):
        return given, [_Change("the dataparser", type(stored).__name__, type(given).__name__)]
    return _merged(given, stored, type(given)(), "", flags, changes), changes


def _named_data(datamanager: Any, flags: set[str]) -> Path | None:
    """Gives the --data of the command, if it has one. That flag may also come after a dataparser's name."""
    return datamanager.data or (datamanager.dataparser.data if "--data" in flags else None)
