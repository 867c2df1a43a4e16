import io
from dataclasses import replace

import numpy as np
import pytest
import torch

from ns_common.camera import FLIP_Y_Z
from ns_common.errors import UserError
from ns_common.metrics import psnr
from ns_common.rendering import BLACK
from ns_common.training import Plan
from quark_ns.ldm import positions
from quark_ns.network.blocks import as_images
from quark_ns.network.presets import PAPER_PRIOR, PRESETS
from quark_ns.network.reprojection import back_project
from quark_ns.scene import Scene
from quark_ns.synthesis import Synthesizer
from quark_ns.training.recipe import Recipe
from quark_ns.training.sampler import draw_example
from quark_ns.training.training import QuarkTraining

SMALL, QUICK = PRESETS["small"], Recipe(crop=32, lpips_share=0)


def trained(capture, steps, until=None, recipe=QUICK, preset=SMALL, state=None):
    training = QuarkTraining(capture, preset, recipe, Plan(steps), state=state)
    while training.steps_done < (until or steps):
        training.step()
    return training


@pytest.mark.parametrize(
    "preset", [*PRESETS.values(), replace(SMALL, prior=None), replace(PRESETS["paper"], prior=PAPER_PRIOR)]
)
def test_every_parameter_learns(capture, preset):
    network = trained(capture, 10, until=3, preset=preset).network
    assert [
        name for name, weights in network.named_parameters() if weights.grad is None or not weights.grad.any()
    ] == []


def test_training_improves_a_view_that_it_never_saw(split):
    capture, camera, photo = split

    def score(training):
        return psnr(Synthesizer(training.network, training.scene).render(camera).colour, photo.over(BLACK))

    assert score(trained(capture, 120, recipe=replace(QUICK, crop=80))) > score(trained(capture, 0)) + 0.3


def test_a_resumed_run_is_the_run_that_never_stopped(capture):
    file = io.BytesIO()
    torch.save(trained(capture, 6, until=3).state_dict(), file)
    file.seek(0)
    state = torch.load(file, weights_only=True)
    resumed, straight = trained(capture, 6, state=state), trained(capture, 6)
    assert all(map(torch.equal, resumed.network.parameters(), straight.network.parameters()))
    with pytest.raises(UserError, match="another network"):
        trained(capture, 6, preset=PRESETS["paper"], state=state)


@pytest.mark.parametrize("photos", [2, 5, 17])
def test_a_target_is_never_its_own_source(capture, photos):
    scene = Scene(replace(capture, cameras=capture.cameras[:photos]), SMALL)
    for view in range(photos):
        views = draw_example(scene, view, SMALL, Recipe(source_pool=16), np.random.default_rng(view)).views
        assert view not in views and len(set(views)) == min(8, photos - 1)


def test_a_near_camera_that_looks_away_is_no_source(split):
    capture, camera, _ = split
    scene = Scene(replace(capture, cameras=[replace(camera, pose=camera.pose @ FLIP_Y_Z), *capture.cameras[1:]]), SMALL)
    ranking = scene.nearest(scene.frustum(camera))
    assert set(ranking[:2]) == {7, 8} and 0 not in ranking[:8]


def test_a_crops_windows_hold_all_that_the_whole_photos_would_give(capture):
    preset, smaller = PRESETS["paper"], 0
    scene, layers = Scene(capture, preset), positions(torch.randn(4, 6, 6))
    for seed in range(6):
        example = draw_example(scene, 8, preset, Recipe(crop=16, source_pool=8), np.random.default_rng(seed))
        whole, windowed = (
            back_project(as_images(torch.stack(list(photos)) / 255), torch.tensor(warps).float(), layers)
            for photos, warps in (
                (example.sources.reduced, example.sources.warps),
                (example.windows, example.window_warps),
            )
        )
        torch.testing.assert_close(whole, windowed, atol=1e-3, rtol=0)
        smaller += example.windows[0].numel() < example.sources.reduced[0].numel()
    assert smaller


def test_lpips_joins_the_loss(capture):
    plain, perceptual = (trained(capture, 0, recipe=replace(QUICK, lpips_share=share)).step() for share in (0, 1))
    assert 0.005 < perceptual - plain < 1
