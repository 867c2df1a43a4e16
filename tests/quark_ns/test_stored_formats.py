"""Stored names stay as they are, and what version 1 stored opens whole."""

import hashlib
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from ns_common.errors import UserError
from ns_common.training import Plan
from quark_ns.network.presets import BY_TITLE
from quark_ns.network.quark import Quark
from quark_ns.sources.scene import Scene
from quark_ns.training.fine_tuning import FineTuning
from quark_ns.training.recipe import Recipe
from quark_ns.training.training import trained_network
from quark_ns.weights import SHIPPED, load_weights, names, save_weights

RECIPE = Recipe(crop=32, batch=1, procedural_share=0)
VERSION_1_DIGESTS = {
    "small, with the matching prior": "a543549dc68f",
    "small, without the matching prior": "661830eb207d",
    "paper, with the matching prior": "c975ee141c58",
    "paper, without the matching prior": "5cd59065317b",
    "paper-plus, with the matching prior": "f1a7c2e5e0bc",
    "paper-plus, without the matching prior": "5cd59065317b",
}
"""Of the ordered parameter names and shapes of each network, as the release that wrote version 1 gave them."""


def as_version_1(stored):
    words = {new: old for old, new in names._RENAMED_SINCE_VERSION_1.items()}
    return {".".join(words.get(word, word) for word in name.split(".")): value for name, value in stored.items()}


@pytest.mark.parametrize("title", BY_TITLE)
def test_every_network_of_version_1_has_its_parameters_in_the_present_one(title):
    shapes = {name: list(value.shape) for name, value in Quark(BY_TITLE[title]).state_dict().items()}
    old = as_version_1(names.to_stored(shapes))
    assert hashlib.sha256(repr(old).encode()).hexdigest()[:12] == VERSION_1_DIGESTS[title]
    assert names.from_stored(names.from_version_1(old)) == shapes


def test_a_file_of_version_1_is_saved_as_version_2_with_the_same_numbers(tmp_path):
    save_weights(load_weights(SHIPPED), tmp_path / "w")
    with safe_open(SHIPPED, "pt") as old, safe_open(tmp_path / "w", "pt") as new:
        assert (old.metadata()["version"], new.metadata()["version"]) == ("1", "2")
        assert new.get_tensor("layer_stage.embedding.hypotheses.bias").equal(
            old.get_tensor("layering.intake.shape.bias")
        )
    torch.testing.assert_close(as_version_1(load_file(tmp_path / "w")), load_file(SHIPPED), atol=0, rtol=0)
    assert all(map(torch.equal, load_weights(tmp_path / "w").parameters(), load_weights().parameters()))


def test_an_attribute_without_a_stored_name_cannot_be_saved(tmp_path):
    network = load_weights()
    network.confidence = torch.nn.Linear(2, 2)
    with pytest.raises(KeyError, match="confidence"):
        save_weights(network, tmp_path / "w")


def fine_tuning(capture, recipe, state=None):
    network = load_weights()
    return FineTuning(network, Scene(capture.subset(range(5)), network.preset), recipe, Plan(9), state)


def state_of_version_1(training):
    """Version 1 held torch's own state of the optimiser, which numbers the parameters."""
    state = training.state_dict()
    return {
        "steps_done": state["steps_done"],
        "preset": state["preset"],
        "network": as_version_1(state["network"]),
        "learner": as_version_1(state["learner"]),
        "optimizer_name": state["optimizer_name"],
        "optimizer": training.optimizer.state_dict(),
        "first": as_version_1(state["fine_tuning"]["initial"]),
        "surfaces": state["fine_tuning"]["depth_points"],
        "poses": state["poses"],
    }


@pytest.mark.parametrize(("optimizer", "whole_network"), [("soap", False), ("adam", True)])
def test_a_checkpoint_of_version_1_goes_on_with_its_moments(capture, optimizer, whole_network):
    recipe = replace(RECIPE, optimizer=optimizer, whole_network=whole_network, survey=False)
    straight = fine_tuning(capture, recipe)
    straight.step()
    old = deepcopy(state_of_version_1(straight))
    assert all(map(torch.equal, trained_network(old).parameters(), straight.network.parameters()))
    resumed = fine_tuning(capture, recipe, old)
    assert resumed.step().equal(straight.step())
    assert all(map(torch.equal, resumed.learner.parameters(), straight.learner.parameters()))


def test_depth_points_of_version_1_are_drawn_with_but_not_trained_with(capture):
    """They came from the validation photos too."""
    old = state_of_version_1(fine_tuning(capture, RECIPE)) | {"surfaces": [torch.rand(7, 3)] * 5}
    training = fine_tuning(capture, RECIPE, old)
    assert [len(points) for points in training.scene.depth_points] == [7] * 5
    training = fine_tuning(capture, RECIPE, training.state_dict())
    training.step()
    assert [len(points) > 100 for points in training.scene.depth_points] == [True, False, True, False, True]


def test_a_checkpoint_of_a_later_version_is_refused(capture):
    with pytest.raises(UserError, match="format version 3"):
        trained_network(fine_tuning(capture, RECIPE).state_dict() | {"version": 3})
