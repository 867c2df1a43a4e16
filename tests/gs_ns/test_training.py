"""The paper's training: its schedule, its seeds, and that it learns."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from gs_ns.gaussians import SH_DC
from gs_ns.initialisation import from_points
from gs_ns.raster import render
from gs_ns.recipe import LearningRates, Recipe
from gs_ns.training import SplatTraining
from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.image.metrics import psnr
from ns_common.procedural.courtyard import photograph
from ns_common.rendering import BLACK
from ns_common.training import Plan
from tests.support.splat_training import trained

QUICK = Recipe(warmup_length=20, refine_every=20, reset_alpha_every=2, sh_degree_interval=15, densify_grad_thresh=2e-3)
SPARSE = Recipe(densify_grad_thresh=0.05, cull_scale_thresh=10)
"""The default schedule, with thresholds that suit a scene of 16×12 pixels."""


@pytest.fixture(scope="module")
def tiny(capture):
    cameras = [camera.resized(16, 12) for camera in capture.cameras]
    photos = [photo.resized(16, 12) for photo in capture.photos]
    return replace(
        capture, cameras=cameras, photos=photos, points=capture.points[::50], point_colours=capture.point_colours[::50]
    )


def events(training, windows):
    """Skips to each window of steps, and notes from its effects what happened at each step."""
    densified, reset, degrees = [], [], {}
    for window in windows:
        training.steps_done = window.start - 1
        for step in window:
            training.step()
            if not training.statistics.views.any():
                densified.append(step)
            if training.gaussians.logit_opacities.sigmoid().max() <= 0.01001:
                reset.append(step)
                assert not training.trainable.mean.logit_opacities.any()
                assert not training.trainable.square.logit_opacities.any()
                assert training.trainable.square.means.any()
            degrees.setdefault(training.gaussians.sh_degree, step)
    return densified, reset, degrees


def test_the_papers_schedule(tiny):
    training = SplatTraining(tiny, SPARSE, Plan(30_000))
    densified, reset, degrees = events(
        training, [range(1, 1201), *(range(step - 2, step + 22) for step in range(1300, 15_000, 100))]
    )
    assert densified == list(range(600, 15_000, 100))
    assert reset == [3000, 6000, 9000, 12_000]
    assert degrees == {0: 1, 1: 1000, 2: 2000, 3: 3000}
    count = len(training.gaussians)
    assert events(training, [range(15_000, 15_101), range(17_999, 18_002)])[:2] == ([], [])
    assert len(training.gaussians) == count


def test_thousands_of_photos_densify_on_the_same_schedule(tiny):
    training = SplatTraining(
        tiny.subset(view % 17 for view in range(3000)), replace(QUICK, cull_scale_thresh=10), Plan(200)
    )
    seeds = len(training.gaussians)
    assert events(training, [range(1, 101)])[0] == [40, 60, 80, 100] and len(training.gaussians) > 2 * seeds


@pytest.mark.parametrize(("steps", "expected"), [(3000, ([], [])), (3499, ([3000], [])), (3500, ([3000], [3000]))])
def test_a_run_never_ends_on_raw_or_transparent_gaussians(tiny, steps, expected):
    assert events(SplatTraining(tiny, SPARSE, Plan(steps)), [range(2990, 3001)])[:2] == expected


def test_the_first_step_moves_each_number_by_its_learning_rate(capture):
    training = SplatTraining(capture, Recipe(sh_degree_interval=1), Plan(10))
    training.gaussians.log_scales[:, 0] += 0.5
    before = training.gaussians.with_sh_degree(1).map(torch.clone)
    training.step()
    means, scales, quats, opacities, sh = (
        (new - old).abs() for new, old in zip(training.gaussians, before, strict=True)
    )
    moved = [float(part.max()) for part in (means, scales, quats, opacities, sh[:, 0], sh[:, 1:])]
    assert moved == pytest.approx([1.6e-4 * capture.extent, 5e-3, 1e-3, 0.05, 2.5e-3, 1.25e-4], rel=0.01)
    assert [LearningRates().means_at(step) for step in (15_000, 30_000, 40_000)] == pytest.approx(
        [1.6e-5, 1.6e-6, 1.6e-6]
    )


def test_views_are_drawn_without_replacement():
    rounds = [[Plan(0).view(step, 7) for step in range(first, first + 7)] for first in (1, 8)]
    assert sorted(rounds[0]) == sorted(rounds[1]) == list(range(7)) and rounds[0] != rounds[1]


def test_seeds_are_the_papers():
    points = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 2], *[[50, 0, 0]] * 4], np.float32)
    seeds = from_points.from_points(points, np.full((8, 3), 51, np.uint8), extent=10.0)
    origin = seeds[seeds.means.abs().sum(1) == 0]
    torch.testing.assert_close(origin.log_scales.exp(), torch.full((1, 3), 3**0.5))
    torch.testing.assert_close(origin.sh * SH_DC + 0.5, torch.full((1, 1, 3), 0.2))
    assert origin.quats.tolist() == [[1, 0, 0, 0]] and float(origin.logit_opacities.sigmoid()) == pytest.approx(0.1)
    assert seeds.log_scales.isfinite().all()


@pytest.mark.parametrize(
    "settings", [{}, {"random_init": True, "num_random": 5000}, {"num_downscales": 2, "resolution_schedule": 50}]
)
def test_it_learns_a_view_that_it_never_saw(split, settings):
    capture, camera, photo = split
    training = trained(capture, Recipe(**settings), 500)
    assert psnr(render(training.gaussians, camera, options=training.options).colour, photo.over(BLACK)) > 23


def test_a_resumed_run_is_the_run_that_never_stopped(capture):
    file = io.BytesIO()
    torch.save(trained(capture, QUICK, 600, until=50).state_dict(), file)
    file.seek(0)
    resumed = trained(capture, QUICK, 600, until=90, state=torch.load(file, weights_only=True))
    straight = trained(capture, QUICK, 600, until=90)
    assert len(straight.gaussians) != len(capture.points)
    assert all(map(torch.equal, resumed.gaussians, straight.gaussians))


def test_where_alpha_says_empty_the_scene_stays_empty(capture):
    camera, pixels = capture.cameras[0], capture.photos[0].pixels
    alpha = torch.where(torch.arange(camera.width) < 56, 255, 0).byte().expand(camera.height, -1)
    photo = Photo(torch.cat([pixels, alpha[..., None]], -1))
    training = trained(replace(capture, cameras=[camera], photos=[photo]), Recipe(), 300)
    drawn = render(training.gaussians, camera, options=training.options).alpha
    assert drawn[:, :50].mean() > 0.9 and drawn[:, 62:].mean() < 0.03


def test_without_points_the_seeds_start_near_the_surfaces():
    capture = photograph(6, 320, 240, turn=0.1)
    seeds = SplatTraining(capture, Recipe(random_init=True, num_random=3000), Plan(1)).gaussians.means
    assert len(seeds) == 3000 and np.median(KDTree(capture.points).query(seeds)[0]) < 0.15


def test_blank_photos_from_one_spot_still_train(capture):
    blank = Photo(torch.full_like(capture.photos[0].pixels, 200))
    training = trained(Capture([capture.cameras[0]] * 3, [blank] * 3), Recipe(num_random=500), 100)
    assert psnr(render(training.gaussians, capture.cameras[0], options=training.options).colour, blank.over(BLACK)) > 25


@pytest.mark.parametrize(("background", "opaque"), [("black", True), ("white", False), ("random", True)])
def test_a_white_photo_needs_no_gaussians_only_on_white(tiny, background, opaque):
    white = Photo(torch.full_like(tiny.photos[0].pixels, 255))
    training = trained(
        replace(tiny, cameras=tiny.cameras[:1], photos=[white]), Recipe(background_color=background), 200
    )
    assert bool(render(training.gaussians, tiny.cameras[0], options=training.options).alpha.mean() > 0.6) == opaque
