"""The fast preset, and what splatfacto's users rely on. Each feature must visibly do its job."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from nerfstudio.model_components import lib_bilagrid
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from gs_ns import budget
from gs_ns.formats import FORMATS, save_splats
from gs_ns.raster import render
from gs_ns.recipe import FAST_RECIPE, PoseRefinement, Recipe
from gs_ns.splats import Splats
from gs_ns.training import SplatTraining, objective
from gs_ns.training.corrections import colours
from gs_ns.training.objective import depth_error, ratio_gradient
from ns_common.camera import centres
from ns_common.capture.photo import Photo
from ns_common.errors import UserError
from ns_common.image.metrics import psnr
from ns_common.procedural.courtyard import courtyard
from ns_common.procedural.tracer import trace
from ns_common.rendering import BLACK, Rendering
from ns_common.training import Plan
from tests.support.splat_training import trained

FAST = replace(FAST_RECIPE, max_gaussians=8000)


def score(training, camera, photo):
    return float(psnr(render(training.gaussians, camera, options=training.options).colour, photo.over(BLACK)))


def true_depth(camera):
    return torch.from_numpy(trace(courtyard(np.random.default_rng(0)), camera)[1])


@pytest.fixture(scope="module")
def fitted(split):
    return trained(split[0], FAST, 600)


def test_the_fast_preset_beats_the_papers_in_as_many_steps_and_keeps_its_budget(split, fitted):
    assert score(fitted, *split[1:]) > score(trained(split[0], Recipe(), 600), *split[1:]) + 1
    assert 7000 < len(fitted.gaussians) <= 8000


@pytest.mark.parametrize("steps", [1, 7, 150])
def test_a_fast_run_of_any_length_grows_to_full_size_and_all_its_harmonics(split, steps, monkeypatch):
    widths, draw = [], objective.render_with_backward
    monkeypatch.setattr(objective, "render_with_backward", lambda *given: widths.append(given[1].width) or draw(*given))
    training = trained(split[0], FAST, steps)
    assert widths == sorted(widths) and widths[-1] == 112 and (steps < 150 or set(widths) == {56, 67, 79, 94, 112})
    assert training.gaussians.sh_degree == min(3, steps)
    assert training.recipe.stop_split_at <= steps and score(training, *split[1:]) > 17


def test_quarks_seeds_lie_on_the_surfaces_with_no_points_to_go_by(capture):
    bare = replace(capture, points=capture.points[:0], point_colours=capture.point_colours[:0])
    seeds = SplatTraining(bare, FAST, Plan(1)).gaussians.means
    assert len(seeds) == FAST.quark_seeds * 8000 and np.median(KDTree(capture.points).query(seeds)[0]) < 0.15


def test_seeding_does_not_depend_on_the_cores_and_leaves_them_all_to_later_threads(capture):
    cores, seeds = torch.get_num_threads(), []
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            seeds.append(SplatTraining(capture, FAST, Plan(1)).gaussians.means)
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(torch.get_num_threads).result() == count
    finally:
        torch.set_num_threads(cores)
    assert torch.equal(*seeds)


@pytest.mark.parametrize(("budget_size", "steps"), [(8000, 2000), (480_000, 3000), (5_000_000, 6000)])
def test_a_larger_budget_gets_a_longer_run(capture, budget_size, steps):
    assert budget.steps_for(capture, replace(FAST, max_gaussians=budget_size)) == steps


def test_a_resumed_run_with_every_feature_is_the_run_that_never_stopped(capture):
    recipe = replace(FAST, camera_optimizer=PoseRefinement("SO3xR3"), use_bilateral_grid=True, batch=2)
    torch.save(trained(capture, recipe, 60, until=25).state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    resumed, straight = (trained(capture, recipe, 60, state=given).state_dict() for given in (state, None))
    torch.testing.assert_close(resumed, straight, atol=0, rtol=0)


def test_growth_stops_at_what_the_memory_holds_and_says_so(capture, monkeypatch, capsys):
    training = SplatTraining(capture, Recipe(warmup_length=0, refine_every=10, densify_grad_thresh=0), Plan(50))
    seeds = len(training.gaussians)
    monkeypatch.setattr(budget, "spare_bytes", lambda device: 500 * budget._BYTES_EACH)
    assert all(training.step().isfinite() for _ in range(50))
    assert len(training.gaussians) == seeds + 500 and capsys.readouterr().out.count("grows no further") == 1


def test_refinement_wins_back_most_of_what_wrong_poses_lose(split, fitted):
    capture, rng, cameras = split[0], np.random.default_rng(0), []
    rotations = Rotation.random(len(capture.cameras), rng=rng).apply([np.radians(0.7), 0, 0])
    for camera, rotation in zip(capture.cameras, rotations - rotations.mean(0), strict=True):
        cameras.append(replace(camera, pose=camera.pose.copy()))
        cameras[-1].pose[:3, :3] = Rotation.from_rotvec(rotation).as_matrix() @ camera.pose[:3, :3]
    wrong = replace(capture, cameras=cameras)
    refined = trained(wrong, replace(FAST, camera_optimizer=PoseRefinement("SO3xR3")), 1200)
    clean, lost, won = (score(one, *split[1:]) for one in (fitted, trained(wrong, FAST, 600), refined))
    assert lost < clean - 2 and won > lost + 2 / 3 * (clean - lost)
    moved = [refined.objective.poses.corrected(camera, view) for view, camera in enumerate(cameras)]
    np.testing.assert_allclose(centres(moved).mean(0), centres(cameras).mean(0), atol=1e-5)


def test_the_bilateral_grid_keeps_uneven_exposure_out_of_the_scene(split):
    capture, rng = split[0], np.random.default_rng(0)
    logs = rng.normal(0, 0.2, (16, 1)) + rng.normal(0, 0.05, (16, 3))
    gains = torch.tensor(np.exp(logs) / np.exp(logs).mean(0))
    photos = [
        Photo((photo.pixels * gain).clamp(0, 255).byte()) for photo, gain in zip(capture.photos, gains, strict=True)
    ]
    plain, gridded = (
        trained(replace(capture, photos=photos), replace(FAST, use_bilateral_grid=on), 500) for on in (False, True)
    )
    assert score(gridded, *split[1:]) > score(plain, *split[1:]) + 2


@pytest.mark.parametrize("mapped", [colours.mapped, colours.mapped_in_torch])
@pytest.mark.parametrize("size", [(2, 2), (23, 37)])
def test_the_grid_and_its_gradients_are_nerfstudios(mapped, size):
    torch.manual_seed(0)
    theirs, grid = lib_bilagrid.BilateralGrid(1, 5, 4, 3), torch.randn(4, 5, 3, 12) / 5
    theirs.grids.data += grid.permute(3, 2, 0, 1)
    image, wanted = (1.4 * torch.rand(3, *size) - 0.2).requires_grad_(), torch.randn(3, *size)
    xy = torch.stack(torch.meshgrid(*(torch.linspace(0, 1, side) for side in size[::-1]), indexing="xy"), -1)
    expected = lib_bilagrid.slice(theirs, xy[None], image.permute(1, 2, 0)[None], torch.tensor([[0]]))["rgb"][
        0
    ].permute(2, 0, 1)
    d_image, d_grid = torch.autograd.grad(expected, [image, theirs.grids], wanted)
    result, backward = mapped(image.detach(), grid)
    torch.testing.assert_close(
        (result, *backward(wanted)), (expected, d_image, d_grid[0].permute(2, 3, 1, 0)), atol=1e-4, rtol=1e-4
    )
    theirs.grids.data, theirs.grids.grad = grid.permute(3, 2, 0, 1)[None], None
    (10 * theirs.tv_loss()).backward()
    torch.testing.assert_close(colours._total_variation_gradient(grid), theirs.grids.grad[0].permute(2, 3, 1, 0))


def test_antialiased_splats_hold_up_at_a_quarter_of_the_size(split, fitted):
    smooth = trained(split[0], replace(FAST, rasterize_mode="antialiased"), 600)
    small = split[1].scaled(0.25), split[2].resized(28, 20)
    assert score(smooth, *small) > score(fitted, *small) + 2


def test_the_scale_penalty_shortens_needles(capture):
    def excess(penalised):
        training = SplatTraining(capture, Recipe(use_scale_regularization=penalised, max_gauss_ratio=3), Plan(200))
        training.gaussians.log_scales[:, 0] -= 3
        for _ in range(200):
            training.step()
        return (training.gaussians.log_scales.amax(1) - training.gaussians.log_scales.amin(1)).exp().median()

    assert excess(True) < 0.75 * excess(False)


def test_the_penalties_gradients_match_autograd():
    torch.manual_seed(0)
    logs = (2 * torch.randn(50, 3)).requires_grad_()
    penalty = ((logs.exp().amax(1) / logs.exp().amin(1)).clamp(min=10) - 10).sum()
    torch.testing.assert_close(ratio_gradient(logs.detach(), 10), torch.autograd.grad(penalty, logs)[0])
    depth, measured, mask = (
        (1 + torch.rand(6, 8)).requires_grad_(),
        (3 * torch.rand(6, 8) - 1).relu(),
        torch.rand(6, 8) > 0.2,
    )
    value, gradient = depth_error(Rendering(None, None, depth.detach()), measured, Photo(None, mask))
    known = mask & (measured > 0)
    expected = (depth[known] / measured[known] - 1).abs().mean()
    torch.testing.assert_close((value, gradient), (expected, torch.autograd.grad(expected, depth)[0]))


def test_depth_images_give_the_shape_that_two_photos_cannot(capture):
    two = capture.subset([7, 9])
    two = replace(two, depths=[true_depth(camera.scaled(0.5)) for camera in two.cameras])

    def error(weight):
        training = trained(two, Recipe(depth_loss_mult=weight, random_init=True, num_random=2000), 900)
        drawn = render(training.gaussians, capture.cameras[8], options=training.options).depth
        return (drawn / true_depth(capture.cameras[8]) - 1).abs().median()

    assert error(0.2) < 0.6 * error(0)
    for wrong, message in (
        (replace(two, depths=[1000 * depth for depth in two.depths]), "times as far"),
        (capture, "needs depth"),
    ):
        with pytest.raises(UserError, match=message):
            trained(wrong, Recipe(depth_loss_mult=0.2), 1)


@pytest.mark.parametrize(
    ("name", "frame"), [("a.ply", "dataset"), ("a.spz", "upright"), ("a.sog", "upright"), ("a.ply", "run")]
)
def test_a_run_starts_from_a_splat_file_in_whichever_frame_it_is(split, fitted, tmp_path, name, frame):
    world_transform = np.eye(4)
    world_transform[:3, :3], world_transform[:3, 3] = 0.3 * Rotation.from_rotvec([1, 2, 0.5]).as_matrix(), (1, -2, 3)
    matrix = {"dataset": np.linalg.inv(world_transform), "upright": FORMATS[name[1:]].axes, "run": np.eye(4)}[frame]
    save_splats(Splats(fitted.gaussians).moved(matrix), tmp_path / name)
    training = trained(replace(split[0], world_transform=world_transform), Recipe(init_splats=tmp_path / name), 2)
    assert score(training, *split[1:]) > score(fitted, *split[1:]) - 3 and training.gaussians.sh_degree == 3


def test_a_splat_file_of_another_scene_is_refused(split, fitted, tmp_path):
    shuffled = replace(fitted.gaussians, sh=fitted.gaussians.sh[torch.randperm(len(fitted.gaussians))])
    save_splats(Splats(shuffled), tmp_path / "a.ply")
    with pytest.raises(UserError, match="does not look like these photos"):
        trained(split[0], Recipe(init_splats=tmp_path / "a.ply"), 1)
