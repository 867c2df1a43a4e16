"""Adaptive density control, on a few Gaussians at a time."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from gs_ns.gaussians import Gaussians, logit
from gs_ns.raster.contract import Gradients
from gs_ns.recipe import Recipe
from gs_ns.training.adam import Trainable
from gs_ns.training.density import Densification, Statistics, densify
from ns_common.camera import Camera
from ns_common.native.workspace import Workspace

EXTENT = 5.0
QUAT = [1.0, 2.0, -1.0, 0.5]


def facing(position, target=(1, 2, 3)):
    """A camera on the z axis of the Gaussians, which looks along it towards `target`."""
    pose = np.diag([1.0, *[np.sign(target[2] - position[2])] * 2, 1])
    pose[:3, 3] = position
    return Camera(pose, 100, 100, 50, 50, 100, 100)


def densified(
    size=0.005, gradient=1e-4, opacity=0.5, radius=5.0, distance=0.1, step=600, count=1, max_count=10**6, **settings
):
    """Densifies `count` like Gaussians, seen by two views, whose moments are all 1. `size`, and their `distance`
    from two cameras, are in extents."""
    cameras = [facing((1, 2, 3 + distance * EXTENT)), facing((1, 2, 3 - distance * EXTENT))]
    rows = [1.0, 2.0, 3.0], np.log(EXTENT * size * np.array([0.2, 1, 0.5])), QUAT, logit(opacity), [[0.1, 0.2, 0.3]]
    gaussians = Gaussians(*(torch.tensor(np.array([row] * count), dtype=torch.float32) for row in rows))
    ones = gaussians.map(torch.ones_like)
    statistics = Statistics(*(torch.full((count,), value) for value in (2 * gradient, 2.0, radius)))
    rng = np.random.default_rng(0)
    return gaussians, densify(
        Trainable(gaussians, ones, ones),
        statistics,
        Densification(step, EXTENT, cameras, 100, max_count, rng),
        Recipe(**settings),
        Workspace(),
    )


def moments(trainable):
    return [
        {float(x) for moment in (*trainable.mean[row], *trainable.square[row]) for x in moment.flatten()}
        for row in range(len(trainable.gaussians))
    ]


def test_below_the_threshold_nothing_changes():
    before, after = densified(gradient=1.9e-4)
    assert all(map(torch.equal, before, after.gaussians)) and moments(after) == [{1}]


def test_a_small_gaussian_is_cloned_and_only_the_clone_starts_afresh():
    before, after = densified(size=0.0099, gradient=2.1e-4)
    assert all(map(torch.equal, before[torch.tensor([0, 0])], after.gaussians)) and moments(after) == [{1}, {0}]


def test_a_large_gaussian_is_replaced_by_two_smaller_ones():
    before, after = densified(size=0.0101, gradient=2.1e-4)
    assert moments(after) == [{0}, {0}]
    torch.testing.assert_close(after.gaussians.log_scales, (before.log_scales - math.log(1.6)).expand(2, 3))


def test_split_samples_follow_the_parents_covariance():
    before, after = densified(size=0.2, gradient=1.0, count=20_000)
    axes = Rotation.from_quat(QUAT, scalar_first=True).as_matrix() * before.log_scales[0].exp().numpy()
    np.testing.assert_allclose(np.cov(after.gaussians.means.numpy().T), axes @ axes.T, atol=0.02)
    np.testing.assert_allclose(after.gaussians.means.mean(0), before.means[0], atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        ({"opacity": 0.0051}, 1),
        ({"opacity": 0.0049}, 0),
        ({"opacity": 0.0049, "gradient": 1.0}, 0),
        ({"size": 0.11, "step": 3000}, 1),
        ({"size": 0.11, "step": 3100}, 0),
        ({"size": 0.09, "step": 3100}, 1),
        ({"size": 2.9, "step": 3100, "distance": 10}, 1),
        ({"size": 3.1, "step": 3100, "distance": 10}, 0),
        ({"size": 0.09, "step": 3100, "distance": 0.001}, 1),
        ({"size": np.nan, "step": 3100}, 0),
        ({"size": 0.15, "step": 3100, "gradient": 1.0}, 2),
        ({"radius": 21.0, "step": 3100}, 1),
        ({"radius": 21.0, "step": 3100, "cull_screen_radius": 20}, 0),
        ({"radius": 21.0, "step": 3100, "cull_screen_size": 0.15}, 0),
        ({"radius": 21.0, "step": 4000, "cull_screen_size": 0.15}, 1),
        ({"radius": 6.0, "split_screen_size": 0.05}, 2),
        ({"radius": 4.0, "split_screen_size": 0.05}, 1),
        ({"size": 0.05, "gradient": 1.0, "n_split_samples": 3}, 3),
    ],
)
def test_pruning(arguments, left):
    assert len(densified(**arguments)[1].gaussians) == left


@pytest.mark.parametrize(
    ("cameras", "left"),
    [
        pytest.param([facing((1, 2, 3.1))], 0, id="a veil in front of the cameras"),
        pytest.param([facing((1, 2, 3.1)), facing((1, 2, 3 - 2 * EXTENT))], 1, id="a backdrop beside one camera"),
        pytest.param([facing((1, 2, 3.1), target=(1, 2, 9))], 1, id="outside every view"),
    ],
)
def test_a_large_gaussian_is_pruned_only_where_it_veils_the_photos(cameras, left):
    gaussians, _ = densified(size=0.3)
    now = Densification(3100, EXTENT, cameras, 100, 9, np.random.default_rng(0))
    statistics = Statistics.empty(gaussians)
    assert len(densify(Trainable.fresh(gaussians), statistics, now, Recipe(), Workspace()).gaussians) == left


def test_the_texts_variant_moves_a_clone_downhill():
    before, after = densified(gradient=1.0, move_clones=True)
    torch.testing.assert_close(
        after.gaussians.means - before.means, torch.tensor([[0.0], [-0.005 * EXTENT / 3**0.5]]).expand(2, 3)
    )


def test_statistics_are_in_half_images_and_count_only_views_that_saw():
    statistics = Statistics(*torch.zeros(3, 3))
    camera = Camera(np.eye(4), 1, 1, 0, 0, 60, 80)
    for radii in [2.0, 0.0], [7.0, 0.0], [3.0, 0.0]:
        statistics.add(
            Gradients(
                torch.tensor([0, 2]),
                None,
                torch.tensor([[0.1, 0.1], [0, 0]]),
                torch.tensor([0, 2]),
                torch.tensor(radii),
            ),
            camera,
        )
    assert statistics.gradient.tolist() == pytest.approx([15, 0, 0])
    assert statistics.views.tolist() == [3, 0, 0] and statistics.radius.tolist() == [7, 0, 0]


def test_on_a_budget_a_gaussian_splits_along_its_longest_axis():
    before, after = densified(size=0.2, gradient=1.0, densification="budget")
    along = Rotation.from_quat(QUAT, scalar_first=True).as_matrix()[:, 1] * 0.2 * EXTENT
    np.testing.assert_allclose(after.gaussians.means - before.means, [along, -along], atol=1e-5)
    assert (after.gaussians.log_scales - before.log_scales).argmin(1).tolist() == [1, 1]


@pytest.mark.parametrize(("densification", "grown"), [("paper", [0, 0, 1]), ("budget", [0, 1, 1])])
def test_a_budget_goes_first_to_what_more_views_see(densification, grown):
    gaussians, _ = densified(count=2)
    gaussians.sh[:, 0, 0] = torch.arange(2)
    views = torch.tensor([1.0, 9.0])
    statistics = Statistics(torch.tensor([2.0, 1.0]) * views, views, views)
    now, recipe = (
        Densification(600, EXTENT, [facing((1, 2, 0))], 100, 3, np.random.default_rng(0)),
        Recipe(densification=densification),
    )
    after = densify(Trainable.fresh(gaussians), statistics, now, recipe, Workspace())
    assert after.gaussians.sh[:, 0, 0].tolist() == grown


@pytest.mark.parametrize(("max_count", "left"), [(13, 13), (5, 10), (99, 20)])
@pytest.mark.parametrize("densification", ["paper", "budget"])
def test_growth_stops_at_the_count_allowed(max_count, left, densification):
    assert (
        len(densified(size=0.05, gradient=1.0, count=10, max_count=max_count, densification=densification)[1].gaussians)
        == left
    )
