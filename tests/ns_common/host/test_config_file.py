from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
import yaml
from nerfstudio.configs.method_configs import all_methods

from ns_common.host.run.config_file import dump_config, parse_config


def unstored(original, loaded):
    """The fields that the file left out. They would fall back on their class's default, unnoticed."""
    if not is_dataclass(original) or isinstance(original, type):
        return set()
    names = {field.name for field in fields(original)}
    return (names - set(vars(loaded))).union(*(unstored(getattr(original, n), getattr(loaded, n)) for n in names))


@pytest.mark.parametrize("method", ["quark-gs-fast", "quark-ldm-paper"])
def test_config_yml_stores_every_setting_for_both_readers(method):
    config = all_methods[method]
    text = dump_config(config)
    for loaded in parse_config(text, Path("config.yml")), yaml.load(text, yaml.Loader):
        assert loaded == config and unstored(config, loaded) == {"stored_run"}
