"""What a splat run stores, and what earlier releases stored."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from gs_ns.recipe import FAST_RECIPE, PoseRefinement, Recipe
from gs_ns.training import SplatTraining
from gs_ns.training.state import trained_cameras, trained_splats, world_transform
from ns_common.camera import pack_cameras
from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.training import Plan
from tests.support.splat_training import trained

FORMAT_1 = Path(__file__).parents[1] / "commands/format-1.tar.xz"


@pytest.fixture(scope="module")
def training(capture):
    return trained(replace(capture, world_transform=np.diag([2.0, 2, 2, 1])), Recipe(rasterize_mode="antialiased"), 1)


def test_a_saved_state_gives_the_scene_its_cameras_and_its_frame(training):
    torch.save(training.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    splats = trained_splats(state)
    assert all(map(torch.equal, splats.gaussians, training.gaussians))
    assert splats.antialiased and splats.near == training.options.near
    np.testing.assert_equal(pack_cameras(trained_cameras(state)), pack_cameras(training.capture.cameras))
    np.testing.assert_equal(world_transform(state), np.diag([2, 2, 2, 1]))


def test_a_state_of_version_1_is_taken_up_whole(capture, tmp_path):
    shutil.unpack_archive(FORMAT_1, tmp_path)
    old = torch.load(next(tmp_path.glob("quark-gs-fast/*/*.ckpt")), weights_only=True)["pipeline"]["state"]
    cameras = trained_cameras(old)
    assert [[c.fx, c.fy, c.cx, c.cy, c.width, c.height] for c in cameras] == old["lenses"].tolist()

    same = Capture(cameras, capture.photos[: len(cameras)], world_transform=world_transform(old))
    recipe = replace(FAST_RECIPE, camera_optimizer=PoseRefinement("SO3xR3"))
    new = SplatTraining(same, recipe, Plan(99), state=old).state_dict()
    assert old["corrections"]["poses"]["values"].any()
    for key in old.keys() - {"lenses", "background"}:
        torch.testing.assert_close(new[key], old[key], atol=0, rtol=0)


def test_a_state_of_a_later_version_is_refused(training):
    with pytest.raises(UserError, match="Upgrade quark-ns"):
        trained_splats(training.state_dict() | {"version": 3})


@pytest.mark.parametrize(
    ("part", "name", "damage"),
    [
        ("gaussians", "quats", lambda tensor: tensor[1:]),
        ("gaussians", "sh", lambda tensor: tensor.flatten()),
        ("gaussians", "sh", lambda tensor: tensor[:, :0]),
        ("square", "means", lambda tensor: tensor[:, :2]),
    ],
)
def test_tensors_that_do_not_fit_together_are_refused(training, part, name, damage):
    state = training.state_dict()
    state[part][name] = damage(state[part][name])
    with pytest.raises(UserError, match="damaged"):
        SplatTraining(training.capture, Recipe(), Plan(1), state=state)
