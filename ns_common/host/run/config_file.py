"""config.yml, as nerfstudio's commands read it: YAML that names Python classes."""

import dataclasses
import importlib
import sys
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import yaml
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig

from ns_common.errors import UserError

_PYTHON = "tag:yaml.org,2002:python/"
"""PyYAML's tags for Python objects start with this."""
_PACKAGES = "ns_common", "gs_ns", "quark_ns", "nerfstudio"
"""The packages whose classes a config.yml may name."""
_STORED_KEYS: dict[type, list[str]] = {}
"""For each class of settings, these are the keys that `declare_stored_keys` was given."""


def declare_stored_keys(settings: type, keys: str) -> None:
    """Declares the keys, separated by spaces, that config.yml stores for a class beside nerfstudio's own.

    Stored runs depend on these keys. A field that is renamed then fails loudly, and never changes the format unseen.
    """
    inherited = [
        field.name
        for base in settings.__mro__
        if base.__module__.startswith("nerfstudio.") and dataclasses.is_dataclass(base)
        for field in dataclasses.fields(base)
    ]
    _STORED_KEYS[settings] = [*inherited, *keys.split()]


def dump_config(config: Any) -> str:
    """Gives the text of config.yml. Each path is on one line, so that a user who moves a folder can change it."""

    class Dumper(yaml.Dumper):
        pass

    tag = f"{_PYTHON}object/apply:pathlib.Path"
    Dumper.add_multi_representer(PurePath, lambda dumper, one: dumper.represent_sequence(tag, [str(one)], True))
    for settings in _STORED_KEYS:
        Dumper.add_representer(settings, _represent_settings)
    return yaml.dump(config, Dumper=Dumper, width=sys.maxsize)


def _represent_settings(dumper: yaml.Dumper, settings: Any) -> yaml.Node:
    kind = type(settings)
    values = {key: getattr(settings, key) for key in _STORED_KEYS[kind]}
    return dumper.represent_mapping(f"{_PYTHON}object:{kind.__module__}.{kind.__name__}", values)


def read_config(path: Path) -> Any:
    """Reads a run's config.yml, as `parse_config` does."""
    try:
        return parse_config(path.read_bytes(), path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def parse_config(text: str | bytes, path: Path) -> Any:
    """Builds a run's settings from the text of its config.yml. `path` names that file in messages.

    Unlike nerfstudio's loader, it builds only settings and paths, so a stranger's run cannot run code.
    """

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor(f"{_PYTHON}tuple", lambda loader, node: tuple(loader.construct_sequence(node)))
    Loader.add_multi_constructor(
        f"{_PYTHON}object/apply:pathlib.", lambda loader, _, node: Path(*loader.construct_sequence(node))
    )
    Loader.add_multi_constructor(f"{_PYTHON}object/apply:nerfstudio.", _member)
    Loader.add_multi_constructor(f"{_PYTHON}name:", lambda _, name, __: _class(name))
    Loader.add_multi_constructor(f"{_PYTHON}object:", _settings)
    try:
        config = yaml.load(text, Loader)
        config.pipeline.datamanager.dataparser  # noqa: B018  Any other YAML fails here.
    except (yaml.YAMLError, ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not the config.yml of a quark-ns run: {error}") from error
    return config


def _class(name: str) -> type:
    """Finds the class that config.yml names. It must be ours, nerfstudio's, or another plugin's dataparser."""
    module, _, own = name.rpartition(".")
    if module.split(".")[0] in _PACKAGES:
        found = getattr(importlib.import_module(module), own)
    else:  # Another plugin's dataparser is among what nerfstudio has imported.
        found = getattr(sys.modules.get(module), own, None)
        found = found if isinstance(found, type) and issubclass(found, DataParser | DataParserConfig) else None
    if not (isinstance(found, type) and found.__module__ == module):
        raise TypeError(f"it names {name}")
    return found


def _member(loader: yaml.SafeLoader, name: str, node: Any) -> Enum:
    """Builds a member of one of nerfstudio's enums."""
    if not issubclass(kind := _class(f"nerfstudio.{name}"), Enum):
        raise TypeError(f"it calls {name}")
    return kind(*loader.construct_sequence(node))


def _settings(loader: yaml.SafeLoader, name: str, node: Any) -> Any:
    """Builds a dataclass of settings from its stored fields, without calling any of its code."""
    if not dataclasses.is_dataclass(kind := _class(name)):
        raise TypeError(f"it builds {name}")
    settings: Any = object.__new__(kind)
    vars(settings).update(loader.construct_mapping(node, deep=True))
    return settings
