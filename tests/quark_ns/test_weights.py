"""Files of weights: the shipped one, saving, and what is refused."""

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from ns_common.errors import UserError
from ns_common.image.metrics import psnr
from ns_common.rendering import BLACK
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.weights import SHIPPED, load_weights, save_weights


def test_the_shipped_weights_beat_the_prior_on_a_scene_that_they_never_saw(split):
    capture, camera, photo = split
    shipped, prior = (
        psnr(Synthesizer(network, Scene(capture, network.preset)).render(camera).colour, photo.over(BLACK))
        for network in (load_weights(), Quark(PRESETS["small"]))
    )
    assert shipped > prior + 2 and SHIPPED.stat().st_size < 10e6


def test_weights_come_back_as_the_network_that_saved_them(tmp_path):
    network = Quark(PRESETS["paper"])
    save_weights(network, tmp_path / "new folder" / "w.safetensors")
    loaded = load_weights(tmp_path / "new folder" / "w.safetensors")
    assert loaded.preset == network.preset and all(map(torch.equal, loaded.parameters(), network.parameters()))


@pytest.mark.parametrize(
    ("metadata", "tensors", "cause"),
    [
        ({"format": "pt"}, {}, "does not hold quark-ldm weights"),
        ({"version": "3"}, {}, "format version 3"),
        ({"network": "huge"}, {}, "this release lacks"),
        ({"network": PRESETS["paper"].title}, {}, "another shape"),
        ({}, {"start": torch.zeros(7)}, r"\[7\] at initial_volume, where its network has \[32\]"),
        ({}, {"start": None}, "nothing at initial_volume"),
        ({}, {"extra": torch.zeros(1)}, "at extra"),
        ({}, {"start": torch.full((32,), torch.nan)}, "not finite"),
    ],
)
def test_other_weights_are_refused_with_the_cause(tmp_path, metadata, tensors, cause):
    with safe_open(SHIPPED, "pt") as file:
        changed = {name: value for name, value in (load_file(SHIPPED) | tensors).items() if value is not None}
        save_file(changed, tmp_path / "w", file.metadata() | metadata)
    with pytest.raises(UserError, match=cause):
        load_weights(tmp_path / "w")


@pytest.mark.parametrize("kept", [0, 5, 2000, -1])
def test_truncated_weights_are_refused(tmp_path, kept):
    (tmp_path / "w").write_bytes(SHIPPED.read_bytes()[:kept])
    with pytest.raises(UserError, match="truncated"):
        load_weights(tmp_path / "w")


def test_a_pickle_or_a_missing_file_is_refused(tmp_path):
    torch.save(load_file(SHIPPED), tmp_path / "w.pt")
    for path, cause in (
        (tmp_path / "w.pt", "not a safetensors file"),
        (tmp_path / "none", "Cannot read"),
        (tmp_path, "Cannot read"),
    ):
        with pytest.raises(UserError, match=cause):
            load_weights(path)
