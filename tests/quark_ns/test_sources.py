"""Which photos a view is drawn from, and what happens where they differ or end."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from ns_common.camera import FLIP_Y_Z
from ns_common.camera_paths import tour
from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.image.metrics import psnr
from ns_common.procedural.courtyard import courtyard
from ns_common.procedural.tracer import trace
from ns_common.rendering import BLACK, WHITE
from quark_ns.network.presets import PRESETS
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.weights import load_weights

SMALL = PRESETS["small"]


def draw(capture, camera, background=BLACK):
    return Synthesizer(load_weights(), Scene(capture, SMALL)).render(camera, background)


def moved(camera, yaw, translation=(0, 0, 0)):
    move = np.eye(4)
    move[:3, :3], move[:3, 3] = Rotation.from_euler("y", yaw).as_matrix(), translation
    return replace(camera, pose=camera.pose @ move)


def test_a_near_camera_that_looks_away_is_no_source(split):
    capture, camera, _ = split
    scene = Scene(replace(capture, cameras=[replace(camera, pose=camera.pose @ FLIP_Y_Z), *capture.cameras[1:]]), SMALL)
    views = scene.select(camera).views
    assert set(views[:2]) == {7, 8} and 0 not in views


def test_a_far_photo_that_alone_covers_a_part_beats_near_ones_that_repeat_each_other(split):
    capture, camera, photo = split
    near = [moved(camera, -0.5, translation) for translation in np.random.default_rng(0).normal(size=(12, 3)) * 0.06]
    cameras, solids = [*near, moved(camera, 0.45, (0.3, 0, 0))], courtyard(np.random.default_rng(0))
    both = Capture(cameras, [Photo(torch.from_numpy(trace(solids, one)[0])) for one in cameras], capture.points)
    selection = Scene(both, SMALL).select(camera)
    assert selection.weights[selection.views.index(12)] == 1
    covered, nearest = (psnr(draw(one, camera).colour, photo.over(BLACK)) for one in (both, both.subset(range(8))))
    assert covered > nearest + 2


def test_a_source_fades_out_before_it_leaves(capture):
    scene, changes = Scene(capture, SMALL), 0
    selections = [scene.select(camera) for camera in tour(capture.cameras[5:11], 400)]
    for before, after in pairwise(dict(zip(one.views, one.weights, strict=True)) for one in selections):
        changes += before.keys() != after.keys()
        assert max(abs(before.get(view, 0) - after.get(view, 0)) for view in before | after) < 0.35
    assert changes >= 3


def test_exposure_and_white_balance_are_matched(split):
    capture, camera, _ = split
    gains = np.exp(
        np.random.default_rng(0).uniform(-0.35, 0, (16, 1)) + np.random.default_rng(1).normal(size=(16, 3)) / 40
    )
    gains[[7, 8]] = 1
    photos = [
        Photo((photo.pixels * torch.tensor(gain)).round().clamp(max=255).byte())
        for photo, gain in zip(capture.photos, gains, strict=True)
    ]
    uneven = replace(capture, photos=photos)
    scene, views = Scene(uneven, SMALL), list(range(4, 12))
    matched = scene.sources(scene.frustum(camera), views).gains * gains[views]
    assert gains[views].std(0).min() > 0.08 and matched.std(0).max() < 0.02
    assert psnr(draw(uneven, camera).colour, draw(capture, camera).colour) > 30


def test_what_no_photo_covers_is_soft(split):
    capture, camera, _ = split
    image = draw(capture.subset([6, 7, 8]), moved(camera, 0.6)).colour
    steps = torch.maximum(image.diff(dim=1)[:, :, 1:].abs(), image.diff(dim=2)[:, 1:].abs()).amax((0, 1))
    assert steps[:30].min() > 0.1 and steps[-30:].max() < 0.02 and image[:, :, -30:].mean() > 0.2


def test_the_sources_are_the_photos_of_the_instant(film):
    scene = Scene(film, SMALL)
    for time, instant in (None, 0), (0.1, 0), (0.4, 0.5), (1, 1):
        views = scene.select(replace(film.cameras[2], time=time)).views
        assert len(views) == 5 and {film.cameras[view].time for view in views} == {instant}
    rest = film.subset(view for view in range(15) if view != 7)
    then, before = (draw(rest, replace(film.cameras[7], time=time)).colour for time in (0.5, 0))
    assert psnr(then, film.photos[7].over(BLACK)) > psnr(before, film.photos[7].over(BLACK)) + 3


def test_a_single_moving_camera_draws_from_the_nearest_instants(capture):
    cameras = [replace(camera, time=index / 16) for index, camera in enumerate(capture.cameras)]
    assert sorted(Scene(replace(capture, cameras=cameras), SMALL).select(cameras[0], without=0).views) == [*range(1, 9)]


@pytest.mark.parametrize("background", [BLACK, WHITE, (0.0, 1.0, 0.0)])
def test_what_is_empty_in_the_photos_stays_empty(split, background):
    capture, camera, _ = split
    solids = courtyard(np.random.default_rng(0))[1:5]

    def cut_out(camera):
        pixels, depth = trace(solids, camera)
        return Photo(torch.from_numpy(np.dstack([pixels, np.isfinite(depth) * np.uint8(255)])))

    drawn = draw(replace(capture, photos=list(map(cut_out, capture.cameras))), camera, background)
    assert drawn.alpha[:8, :8].max() < 0.02 and psnr(drawn.colour, cut_out(camera).over(background)) > 23


def as_panorama(capture, camera):
    cameras, solids = [moved(camera, yaw) for yaw in (-0.3, -0.1, 0.15, 0.3)], courtyard(np.random.default_rng(0))
    return Capture(cameras, [Photo(torch.from_numpy(trace(solids, one)[0])) for one in cameras])


def with_repeats(capture, camera):
    return capture.subset([7] * 10 + [8] * 10 + [5, 10])


def test_a_repeated_camera_is_a_source_once(split):
    assert sorted(Scene(with_repeats(*split[:2]), SMALL).select(split[1]).views) == [0, 10, 20, 21]


def with_mixed_cameras(capture, camera):
    cameras, photos = list(capture.cameras), list(capture.photos)
    cameras[7], photos[7] = cameras[7].cropped(30, 0, 50, 80), photos[7].cropped(30, 0, 50, 80)
    cameras[8], photos[8] = cameras[8].resized(224, 120), photos[8].resized(224, 120)
    return replace(capture, cameras=cameras, photos=photos)


def with_stray_points(capture, camera):
    return replace(capture, points=np.concatenate([capture.points, capture.points[:20] * 1e6, [camera.centre] * 5]))


@pytest.mark.parametrize(
    "change",
    [
        as_panorama,
        with_repeats,
        with_mixed_cameras,
        with_stray_points,
        lambda capture, camera: capture.subset([7, 8]),
        lambda capture, camera: replace(capture, points=capture.points[:0]),
    ],
)
def test_awkward_captures_are_drawn(split, change):
    capture, camera, photo = split
    assert psnr(draw(change(capture, camera), camera).colour, photo.over(BLACK)) > 25


@pytest.mark.parametrize(
    ("yaw", "translation"), [(np.pi, (0, 0, 0)), (0, (0, 0, 50)), (0, (0, 0, -1e4)), (1.5, (0, 0, 2.9))]
)
def test_a_camera_that_is_lost_gets_a_finite_picture(split, yaw, translation):
    drawn = draw(split[0], moved(split[1], yaw, translation))
    assert drawn.depth.isfinite().all() and -0.5 < drawn.colour.min() < drawn.colour.max() < 1.5
