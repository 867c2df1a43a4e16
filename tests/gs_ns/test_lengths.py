"""Lengths follow the scene where the cameras' spread would mislead."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gs_ns.recipe import Recipe
from gs_ns.training import SplatTraining
from ns_common.image.evaluation import mean_psnr
from ns_common.procedural.courtyard import photograph
from ns_common.training import Plan
from tests.support.splat_training import trained


def test_a_short_baseline_scene_survives_pruning_by_size():
    """With the cameras' spread as its only measure, pruning takes this scene from 28 dB to 15."""
    capture = photograph(9, 80, 60, turn=0.03)
    sources, held_out = capture.subset([0, 1, 2, 3, 5, 6, 7, 8]), capture.subset([4])
    recipe = Recipe(warmup_length=100, reset_alpha_every=5, stop_split_at=900, densify_grad_thresh=2e-3)
    training = trained(sources, recipe, 1000, until=recipe.reset_every - 1)
    before = mean_psnr(training.splats.render, held_out)
    training = trained(sources, recipe, 1000, state=training.state_dict())
    assert before > 25 and mean_psnr(training.splats.render, held_out) > before - 0.5


def test_an_orbit_and_a_forward_facing_capture_have_the_papers_lengths(capture):
    for one in photograph(8, 80, 60), capture:
        training = SplatTraining(one, Recipe(), Plan(1))
        assert training.extent == one.extent and training.options.near == 0.04 * one.extent


def test_cameras_that_stand_ten_times_closer_together_give_the_same_lengths():
    def lengths(share_of_orbit):
        training = SplatTraining(photograph(8, 80, 60, turn=share_of_orbit), Recipe(), Plan(9))
        seeds = training.gaussians.map(torch.clone)
        training.step()
        first_step = (training.gaussians.means - seeds.means).abs().max()
        return training.extent, training.options.near, float(seeds.log_scales.exp().median()), float(first_step)

    assert lengths(0.001) == pytest.approx(lengths(0.01), rel=0.15)


def test_an_opacity_reset_spares_the_gaussians_that_no_photo_could_bring_back(capture):
    """One is far above every view, and another is in the last view alone."""
    last = capture.cameras[-1]
    extra = np.float32([(0, 0, 1000), last.centre + 0.01 * last.pose[:3, 2]])
    points, colours = np.concatenate([capture.points, extra]), np.zeros((len(capture.points) + 2, 3), np.uint8)
    recipe = Recipe(reset_alpha_every=1, refine_every=2)
    gaussians = trained(replace(capture, points=points, point_colours=colours), recipe, 1000, until=2).gaussians
    rows = torch.cdist(torch.tensor(extra), gaussians.means).argmin(1)
    assert gaussians.logit_opacities[rows].sigmoid().tolist() == pytest.approx([0.1, 0.01], rel=1e-3)
