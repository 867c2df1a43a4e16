"""Every flag on offer reaches the engine."""

import dataclasses
import re

import pytest

from gs_ns.recipe import Recipe as SplatRecipe
from quark_ns.training.recipe import Recipe as QuarkRecipe


@pytest.mark.parametrize(
    ("method", "recipe", "others"),
    [
        ("quark-gs", SplatRecipe, set()),
        ("quark-gs-fast", SplatRecipe, set()),
        ("quark-ldm", QuarkRecipe, {"matching_prior", "weights"}),
    ],
)
def test_the_models_flags_are_the_recipes(in_process, capsys, monkeypatch, method, recipe, others):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        in_process("ns-train", method, "--help")
    text = capsys.readouterr().out
    offered = {name.replace("-", "_") for name in re.findall(r"--pipeline\.model\.([a-z-]+)", text)}
    assert offered == {field.name for field in dataclasses.fields(recipe)} | others | {"color_corrected_metrics"}
    assert "--optimizers" not in text
