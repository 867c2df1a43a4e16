"""config.yml, as nerfstudio's commands read it: YAML that names Python classes."""

import dataclasses
import importlib
import sys
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import yaml

from ns_common.errors import UserError
from ns_common.files import written

_PYTHON = "tag:yaml.org,2002:python/"
_PACKAGES = "ns_common", "gs_ns", "quark_ns", "nerfstudio"


def write_config(config: Any, path: Path) -> None:
    """Each path is on one line, for the user who moves it."""

    class Dumper(yaml.Dumper):
        pass

    tag = f"{_PYTHON}object/apply:pathlib.Path"
    Dumper.add_multi_representer(PurePath, lambda dumper, one: dumper.represent_sequence(tag, [str(one)], True))
    with written(path) as scratch:
        scratch.write_text(yaml.dump(config, Dumper=Dumper, width=sys.maxsize), "utf8")


def read_config(path: Path) -> Any:
    """A run may come from a stranger, so it can build only settings and paths."""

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
        return yaml.load(path.read_bytes(), Loader)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not the config.yml of a quark-ns run: {error}") from error


def _class(name: str) -> type:
    module, _, own = name.rpartition(".")
    found = getattr(importlib.import_module(module), own) if module.split(".")[0] in _PACKAGES else None
    if not (isinstance(found, type) and found.__module__ == module):
        raise TypeError(f"it names {name}")
    return found


def _member(loader: yaml.SafeLoader, name: str, node: Any) -> Enum:
    if not issubclass(kind := _class(f"nerfstudio.{name}"), Enum):
        raise TypeError(f"it calls {name}")
    return kind(*loader.construct_sequence(node))


def _settings(loader: yaml.SafeLoader, name: str, node: Any) -> Any:
    if not dataclasses.is_dataclass(kind := _class(name)):
        raise TypeError(f"it builds {name}")
    settings: Any = object.__new__(kind)
    vars(settings).update(loader.construct_mapping(node, deep=True))
    return settings
