"""Fine-tuning never ends worse than the weights that it was given, and its validation is honest."""

import io
from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from ns_common.capture.photo import Photo
from ns_common.procedural.courtyard import photograph
from ns_common.training import Plan
from quark_ns.data.datasets import MultiSceneDataset
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.training import fine_tuning
from quark_ns.training.fine_tuning import FineTuning
from quark_ns.training.recipe import Recipe
from quark_ns.training.training import QuarkTraining, trained_network
from quark_ns.weights import load_weights

SMALL, CPU = PRESETS["small"], torch.device("cpu")
QUICK = Recipe(crop=32, batch=1, learning_rate=2e-3, procedural_share=0, survey=False)
RUINOUS = replace(QUICK, learning_rate=0.3, decay_share=0)


def fine_tune(capture, steps, recipe=QUICK, network=None, state=None):
    return FineTuning(network or Quark(SMALL), Scene(capture, SMALL), recipe, Plan(steps), state)


def across(capture, steps, recipe=QUICK, network=None, state=None):
    dataset = MultiSceneDataset([capture], SMALL, recipe, Plan(steps), CPU)
    return QuarkTraining(network or Quark(SMALL), dataset, recipe, Plan(steps), state)


def run(training, until=None):
    """Returns its state, as a checkpoint would hold it."""
    while training.steps_done < (until or training.plan.steps):
        training.step()
    torch.save(training.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def changed_modules(state, other):
    return {name.split(".")[0] for name, value in state["network"].items() if not value.equal(other["network"][name])}


def test_fine_tuning_a_checkpoint_from_across_captures_falls_back_on_that_checkpoint(capture):
    checkpoint = run(across(capture, 2, network=load_weights()))
    halfway = run(fine_tune(capture, 6, replace(RUINOUS, optimizer="adam"), state=checkpoint), until=5)
    assert changed_modules(halfway, checkpoint) == {"depth_stage", "layer_stage", "blending"}
    assert {int(moments["step"]) for moments in halfway["optimizer"].values()} == {3}
    end = run(fine_tune(capture, 6, replace(RUINOUS, optimizer="adam"), state=halfway))
    assert end["steps_done"] == 6 and not changed_modules(end, checkpoint)


def test_fine_tuning_a_checkpoint_has_a_schedule_of_its_own(capture):
    checkpoint = run(across(capture, 0, network=load_weights())) | {"steps_done": 20_000}
    training = fine_tune(capture, 23_000, state=checkpoint)
    training.step()
    resumed = fine_tune(capture, 23_000, state=training.state_dict())
    resumed.step()
    rates = [one.optimizer.param_groups[0]["lr"] for one in (training, resumed)]
    assert rates == pytest.approx([2e-3 / 100, 2 * 2e-3 / 100])


def test_a_finished_fine_tuning_that_is_resumed_for_longer_falls_back_on_what_it_had_reached(capture):
    oversharp = load_weights()
    oversharp.layer_stage.head.bias.data[-3:] += 1  # A fault that two steps go some way to mend.
    first = fine_tune(capture, 2, replace(QUICK, survey=True, optimizer="adam"), oversharp)
    start = deepcopy(first.state_dict())
    finished = run(first)
    assert changed_modules(finished, start) and first.scene.depth_points
    longer = fine_tune(capture, 5, replace(RUINOUS, survey=True, optimizer="adam"), state=finished)
    assert not changed_modules(run(longer), finished)
    before, after = (
        Synthesizer(one.network, one.scene).render(capture.cameras[3], without=3) for one in (first, longer)
    )
    assert after.colour.equal(before.colour)


def test_a_fine_tuned_run_goes_on_across_captures_from_the_weights_that_it_draws_with(capture):
    tuned = run(fine_tune(capture, 3, RUINOUS, load_weights()))
    training = across(capture, 5, state=tuned)
    assert all(map(torch.equal, training.learner.parameters(), trained_network(tuned).parameters()))
    assert not tuned["learner"]["blending.head.weight"].equal(tuned["network"]["blending.head.weight"])
    end = run(training)
    assert {"encoder", "sweep", "steps", "blending"} <= changed_modules(end, tuned) and "fine_tuning" not in end
    assert {moments["count"] for moments in end["optimizer"].values()} == {2}


def test_a_fine_tuning_can_be_resumed_with_the_whole_network(capture):
    partly = run(fine_tune(capture, 9, network=load_weights()), until=1)
    moments = run(fine_tune(capture, 9, replace(QUICK, whole_network=True), state=partly), until=2)["optimizer"]
    assert (moments["blending.head.weight"]["count"], moments["sweep.correction.weight"]["count"]) == (2, 1)


@pytest.mark.parametrize("has_points", [True, False])
def test_nothing_of_a_validation_photo_reaches_its_own_view(monkeypatch, has_points):
    """Without points, they are triangulated from the photos, which need a larger size for that."""
    capture = photograph(6, *((80, 64) if has_points else (192, 144)), turn=0.07)
    capture = capture if has_points else replace(capture, points=capture.points[:0])
    score, recipe = fine_tuning.psnrs, replace(QUICK, survey=True, batch=2, procedural_share=0.5)

    def validation_renders(inverted):
        renders, photos = [], list(capture.photos)
        if inverted is not None:
            photos[inverted] = Photo(255 - photos[inverted].pixels)

        def recording(render, views):
            return score(lambda *given: renders.append(render(*given)) or renders[-1], views)

        monkeypatch.setattr(fine_tuning, "psnrs", recording)
        training = fine_tune(replace(capture, photos=photos), 2, recipe, load_weights())
        run(training)
        assert training.validation_views == [1, 4] and len(renders) == 10
        return torch.stack([one.colour for one in renders])

    expected = validation_renders(None)
    assert validation_renders(1).equal(expected)
    assert not has_points or not validation_renders(2).equal(expected)


@pytest.mark.parametrize(("photos", "validation"), [(2, []), (3, [1]), (4, [1, 3])])
def test_the_smallest_captures_leave_two_photos_to_train_on(capture, photos, validation):
    training = fine_tune(capture.subset(range(photos)), 2, RUINOUS, load_weights())
    run(training)
    assert training.validation_views == validation
    assert validation or all(map(torch.equal, training.network.parameters(), load_weights().parameters()))
