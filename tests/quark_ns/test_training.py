"""Training: its data, its optimiser, and resuming it."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from ns_common.camera import centres
from ns_common.errors import UserError
from ns_common.image.metrics import psnr
from ns_common.lazy import LazySequence
from ns_common.procedural.courtyard import courtyard
from ns_common.procedural.tracer import trace
from ns_common.rendering import BLACK
from ns_common.training import Plan
from quark_ns.data.augmentation import augmented
from quark_ns.data.datasets import MultiSceneDataset, Sample, SingleSceneDataset
from quark_ns.data.sampler import random_crop
from quark_ns.network.presets import BY_TITLE, PRESETS
from quark_ns.network.quark import Quark
from quark_ns.network.reprojection import back_project
from quark_ns.rendering.ldm import banded_disparities
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.batching import make_batch
from quark_ns.sources.scene import Scene
from quark_ns.training import training as training_module
from quark_ns.training.fine_tuning import FineTuning
from quark_ns.training.recipe import PAPER_RECIPE, PAPER_STEPS, Recipe
from quark_ns.training.soap import Soap
from quark_ns.training.training import QuarkTraining
from quark_ns.weights import load_weights

SMALL, QUICK, CPU = PRESETS["small"], Recipe(crop=32, learning_rate=2e-3), torch.device("cpu")


def new_network(preset=SMALL):
    torch.manual_seed(0)
    return Quark(preset)


def trained(capture, steps, until=None, recipe=QUICK, network=None, state=None, across=False):
    network, plan = network or new_network(), Plan(steps)
    if across:
        training = QuarkTraining(network, MultiSceneDataset([capture], SMALL, recipe, plan, CPU), recipe, plan, state)
    else:
        training = FineTuning(network, Scene(capture, network.preset), recipe, plan, state)
    while training.steps_done < (until or steps):
        training.step()
    return training


def score(network, split):
    capture, camera, photo = split
    return psnr(Synthesizer(network, Scene(capture, network.preset)).render(camera).colour, photo.over(BLACK))


@pytest.mark.parametrize("title", [title for title in BY_TITLE if "plus" not in title])
def test_every_parameter_learns(capture, title):
    recipe = replace(QUICK, optimizer="adam", batch=1)
    learner = trained(capture, 10, until=3, recipe=recipe, network=new_network(BY_TITLE[title])).learner
    assert [name for name, weights in learner.named_parameters() if not weights.grad.any()] == []


def test_fine_tuning_that_goes_wrong_ends_where_it_began(split):
    ruinous = replace(QUICK, learning_rate=0.3, decay_share=0, optimizer="adam")
    training = trained(split[0], 8, until=7, recipe=ruinous, network=load_weights())
    assert score(training.network, split).nan_to_num() < score(load_weights(), split) - 1
    training.step()
    assert all(map(torch.equal, training.network.parameters(), load_weights().parameters()))


def test_the_depth_points_lie_on_the_surfaces_and_help_a_view_that_it_never_saw(split):
    capture, camera, photo = split
    sparse = replace(capture, points=capture.points[::100], point_colours=capture.point_colours[::100])
    training = trained(sparse, 9, until=1, recipe=replace(QUICK, learning_rate=0), network=load_weights())
    true = trace(courtyard(np.random.default_rng(0)), capture.cameras[5])[1]
    x, y, depth = capture.cameras[5].project(training.scene.depth_points[5])
    assert len(depth) > 1000 and np.median(np.abs(depth / true[y.astype(int), x.astype(int)] - 1)) < 0.03
    guided = psnr(Synthesizer(training.network, training.scene).render(camera).colour, photo.over(BLACK))
    assert guided > score(load_weights(), (sparse, camera, photo)) + 0.1
    assert not trained(
        sparse.subset(range(9)), 0, network=load_weights(), state=training.state_dict()
    ).scene.depth_points


def test_photos_past_the_memory_get_their_depth_maps_over_several_steps_to_the_same_end(capture):
    def run(until, cached_pixels=100_000, state=None):
        training = FineTuning(load_weights(), Scene(capture, SMALL, CPU, cached_pixels), QUICK, Plan(9), state)
        while training.steps_done < until:
            training.step()
        return training

    stopped = run(3)
    assert not stopped.scene.depth_points
    resumed, at_once = run(4, state=stopped.state_dict()).scene.depth_points, run(1, 10**8).scene.depth_points
    assert len(resumed) == 17 and all(map(np.array_equal, resumed, at_once))


def test_a_loss_that_is_not_finite_never_reaches_the_weights(capture, monkeypatch):
    loss = training_module.crop_loss
    monkeypatch.setattr(training_module, "crop_loss", lambda *arguments: torch.nan * loss(*arguments))
    state = trained(capture, 9, until=3, across=True).state_dict()
    assert all(tensor.isfinite().all() for tensor in tree_leaves(state) if isinstance(tensor, torch.Tensor))


def test_trained_weights_keep_their_coarse_stages(capture):
    tuned, first = trained(capture, 9, until=2, network=load_weights()).network, load_weights().state_dict()
    changed = {name.split(".")[0] for name, value in tuned.state_dict().items() if not torch.equal(value, first[name])}
    assert changed == {"depth_stage", "layer_stage", "blending"}


@pytest.mark.parametrize("across", [False, True])
def test_a_resumed_run_is_the_run_that_never_stopped(capture, across):
    file = io.BytesIO()
    torch.save(trained(capture, 22, until=13, across=across).state_dict(), file)
    file.seek(0)
    state = torch.load(file, weights_only=True)
    resumed, straight = (trained(capture, 22, state=given, across=across) for given in (state, None))
    assert all(map(torch.equal, resumed.network.parameters(), straight.network.parameters()))
    assert all(map(torch.equal, resumed.learner.parameters(), straight.learner.parameters()))
    with pytest.raises(UserError, match="another network"):
        trained(capture, 6, network=new_network(PRESETS["paper"]), state=state, across=across)


def test_a_broken_capture_among_many_is_named_once_and_skipped(capture, capsys):
    def open_capture(index):
        if index:
            raise UserError("Cannot read b.png")
        return capture

    recipe = replace(QUICK, procedural_share=0)
    scenes = MultiSceneDataset(LazySequence(2, open_capture), SMALL, recipe, Plan(1), CPU)
    assert all(len(scenes.sample(number, 1.0).scene.capture.cameras) >= 6 for number in range(1, 9))
    assert capsys.readouterr().out.count("b.png") == 1
    with pytest.raises(UserError, match=r"b\.png"):
        MultiSceneDataset(LazySequence(1, lambda _: open_capture(1)), SMALL, recipe, Plan(1), CPU).sample(1, 1.0)


def test_generated_scenes_take_their_share_and_carry_depth(capture):
    scenes = MultiSceneDataset([capture], SMALL, replace(QUICK, procedural_share=0.25), Plan(1), CPU)
    samples = [scenes.sample(number, 1.0) for number in range(1, 21)]
    generated = [sample for sample in samples if sample.depth is not None]
    assert len(generated) == len({sample.depth.tobytes() for sample in generated}) == pytest.approx(5, abs=1)


@pytest.mark.parametrize("seed", range(4))
def test_an_augmented_capture_still_agrees_with_itself(capture, seed):
    other = augmented(capture, np.random.default_rng(seed))
    view = int(np.linalg.norm(centres(other.cameras) - centres(other.cameras).mean(0), axis=1).argmin())
    drawn = Synthesizer(new_network(), Scene(other, SMALL)).render(other.cameras[view], without=view).colour
    assert np.corrcoef(drawn.flatten(), other.photos[view].over(BLACK).flatten())[0, 1] > 0.85


def test_the_papers_recipe():
    recipe = PAPER_RECIPE
    assert [recipe.scale_at(step, PAPER_STEPS) for step in (1, 250_000, 250_001)] == [0.5, 0.5, 1]
    rates = [recipe.rate_at(step, PAPER_STEPS) for step in (10_000, 20_000, 400_000, 600_000)]
    assert rates == pytest.approx([7.5e-5, 1.5e-4, 1.5e-4, 0], abs=1e-9)
    assert (recipe.batch, recipe.crop, recipe.source_pool) == (16, 512, 16) and recipe.uses_lpips(1, PAPER_STEPS)


@pytest.mark.parametrize("across", [False, True])
def test_the_first_stage_sees_half_the_size(capture, monkeypatch, across):
    """The sizes of the crop and of its source photos, as they reach the loss."""
    sizes, loss = [], training_module.crop_loss

    def recording(network, crop, *rest):
        sizes.append((crop.target.pixels.shape[:2], *{image.shape[:2] for image in crop.sources.images()}))
        return loss(network, crop, *rest)

    monkeypatch.setattr(training_module, "crop_loss", recording)
    recipe = replace(QUICK, first_stage_share=0.5, batch=1, procedural_share=0, varied=False, survey=False)
    trained(capture, 4, until=3, recipe=recipe, across=across)
    assert sizes == [((16, 16), (40, 56))] * 2 + [((32, 32), (80, 112))]


def test_a_run_that_is_opened_to_draw_builds_no_optimiser_or_data_set(capture, monkeypatch):
    state = trained(capture, 9, until=1).state_dict()
    for owner in Soap, MultiSceneDataset, SingleSceneDataset:
        monkeypatch.setattr(owner, "__init__", None)
    opened = FineTuning(new_network(), Scene(capture, SMALL), QUICK, Plan(1), state)
    assert Synthesizer(opened.network, opened.scene).render(capture.cameras[0]).alpha.all()
    with pytest.raises(TypeError, match="not callable"):
        opened.step()


def test_soap_whitens_correlated_gradients_where_adam_cannot():
    """Gradients that vary a hundred times more along one diagonal than along another."""
    torch.manual_seed(0)
    basis, spreads = torch.linalg.qr(torch.randn(8, 8)).Q, []
    for kind in Soap, torch.optim.Adam:
        weights, moves = torch.zeros(4, 8, requires_grad=True), []
        optimizer = kind([weights], weight_decay=0)
        optimizer.param_groups[0]["lr"] = 1.0
        for _ in range(1500):
            before, weights.grad = weights.detach().clone(), torch.randn(4, 8) * torch.logspace(0, -2, 8) @ basis.T
            optimizer.step()
            moves.append((weights.detach() - before) @ basis)
        sizes = torch.cat(moves[1000:]).std(0)
        spreads.append(sizes.max() / sizes.min())
    assert spreads[0] < 2 and spreads[1] > 10


@pytest.mark.parametrize("photos", [2, 5, 17])
def test_a_target_is_never_its_own_source(capture, photos):
    scene = Scene(capture.subset(range(photos)), SMALL)
    for view in range(photos):
        views = random_crop(Sample(scene, view), SMALL, 64, 16, np.random.default_rng(view)).views
        assert view not in views and len(set(views)) == min(8, photos - 1)


def test_a_crops_windows_hold_all_that_the_whole_photos_would_give(capture):
    preset, smaller = PRESETS["paper"], 0
    scene, layers = Scene(capture, preset), banded_disparities(torch.randn(1, 4, 6, 6))
    for seed in range(6):
        crop = random_crop(Sample(scene, 8), preset, 16, 8, np.random.default_rng(seed))
        whole = make_batch(crop.sources, preset)
        expected, found = (back_project(batch.images / 255, batch.warps, layers) for batch in (whole, crop.batch))
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
        smaller += crop.batch.images.numel() < whole.images.numel()
    assert smaller


def test_lpips_joins_the_loss(capture):
    plain, perceptual = (trained(capture, 0, recipe=replace(QUICK, lpips_share=share)).step() for share in (0, 1))
    assert 0.005 < perceptual - plain < 1
