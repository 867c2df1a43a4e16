"""The CPU rasterizer, against a float64 reference that autograd differentiates."""

import inspect
import os
import subprocess
import sys
from dataclasses import replace

import gsplat
import pytest
import torch

from gs_ns.raster import cuda, render, render_with_backward
from gs_ns.raster.contract import Options
from gs_ns.recipe import PoseRefinement
from gs_ns.training.corrections.poses import PoseCorrections
from ns_common.native.simd import LANES
from ns_common.native.workspace import Workspace
from tests.support import raster_reference
from tests.support.raster_reference import random_scene

BACKGROUND, PLAIN = (0.2, 0.5, 0.9), Options(near=0.3)


@pytest.fixture
def twin(monkeypatch):
    """The CUDA branch in float64, with the plain twin in place of gsplat's kernels."""
    decided = []

    def rasterization(**arguments):
        inspect.signature(gsplat.rasterization).bind(**arguments)
        image, alpha, meta = raster_reference.rasterization(**arguments)
        decided.append(meta["decided"])
        return image, alpha, meta

    def draw(gaussians, camera, options):
        return *cuda.rasterize(gaussians.map(torch.Tensor.double), camera, BACKGROUND, options), decided.pop()

    monkeypatch.setattr(cuda, "rasterization", rasterization)
    return draw


def dense(gradients, count):
    parts = [(gradients.rows, part) for part in (*gradients.parameters, gradients.screen)]
    return [
        (part if rows is None else part.new_zeros(count, *part.shape[1:]).index_copy(0, rows, part)).double()
        for rows, part in [
            *parts,
            (gradients.seen, gradients.radii),
            *[(None, gradients.camera)] * (gradients.camera is not None),
        ]
    ]


def assert_matches_twin(twin, gaussians, camera, planes, options=PLAIN):
    ours, backward = render_with_backward(gaussians, camera, BACKGROUND, options)
    expected, expected_backward, decided = twin(gaussians, camera, options)
    assert decided.float().mean() > 0.98
    for name in "colour", "alpha", "depth":
        torch.testing.assert_close(
            getattr(ours, name).double() * decided, getattr(expected, name) * decided, atol=2e-4, rtol=1e-4
        )

    weights = torch.randn(5, camera.height, camera.width, generator=torch.Generator().manual_seed(0)) * decided
    upstream = (weights[:3], weights[3], weights[4])[:planes]
    actual = dense(backward(*upstream), len(gaussians))
    wanted = dense(expected_backward(*(part.double() for part in upstream)), len(gaussians))
    for got, want in zip(actual, wanted, strict=True):
        assert want.abs().max() > 0
        torch.testing.assert_close(got, want, atol=2e-4 * float(want.abs().max()), rtol=1e-3)
    return ours


@pytest.mark.parametrize("seed", range(12))
def test_picture_and_every_gradient_match_float64_autograd(twin, seed):
    assert_matches_twin(twin, *random_scene(seed, degree=seed % 4), planes=1 + seed % 3)


@pytest.mark.parametrize("seed", range(4))
def test_antialiasing_absgrad_and_the_cameras_gradient_match_autograd(twin, seed):
    options = replace(PLAIN, antialiased=seed % 2 == 0, camera_gradient=True, absolute_screen_gradient=seed > 1)
    gaussians, camera = random_scene(30 + seed)
    assert_matches_twin(twin, replace(gaussians, log_scales=gaussians.log_scales - seed / 2), camera, 3, options)


def test_the_cameras_gradient_is_for_the_motion_that_refinement_makes(capture):
    gaussians, camera = random_scene(5, count=40)
    gaussians = replace(gaussians, log_scales=gaussians.log_scales + 1, logit_opacities=torch.zeros(40))
    poses, weights = (
        PoseCorrections(capture, PoseRefinement()),
        torch.linspace(-1, 1, camera.width).expand(3, camera.height, -1),
    )
    gradient = render_with_backward(gaussians, camera, options=replace(PLAIN, camera_gradient=True))[1](weights).camera

    def value(motion):
        poses.learned.values[0] = motion
        return (render(gaussians, poses.corrected(camera, 0), options=PLAIN).colour * weights).sum()

    slopes = torch.stack([(value(step) - value(-step)) / 1e-3 for step in 5e-4 * torch.eye(6)])
    assert (slopes - gradient).norm() < 0.1 * gradient.norm()


def test_saturated_pixels_end_where_the_twin_ends_them(twin):
    gaussians, camera = random_scene(20, count=500)
    gaussians = replace(gaussians, log_scales=gaussians.log_scales + 1, logit_opacities=gaussians.logit_opacities + 4)
    assert assert_matches_twin(twin, gaussians, camera, planes=3).alpha.min() > 0.9


def test_long_thin_splats_lose_no_pixel(twin):
    gaussians, camera = random_scene(21, count=40)
    needles = torch.tensor([0.0, -6.0, -6.0]).expand(40, 3)
    assert_matches_twin(twin, replace(gaussians, log_scales=needles), camera, planes=1)


def test_results_do_not_depend_on_threads_or_on_what_the_workspace_held():
    gaussians, camera = random_scene(1, count=60_000)
    gaussians = replace(gaussians, log_scales=gaussians.log_scales - 2)
    weights = torch.rand(3, camera.height, camera.width)
    workspace, threads, results = Workspace(), torch.get_num_threads(), []
    try:
        for count in threads, 1, threads:
            torch.set_num_threads(count)
            rendering, backward = render_with_backward(gaussians, camera, workspace=workspace)
            results.append([rendering.colour.clone(), *dense(backward(weights), len(gaussians))])
            render_with_backward(gaussians[::2], camera, workspace=workspace)[1](weights * torch.nan)
    finally:
        torch.set_num_threads(threads)
    for other in results[1:]:
        assert all(map(torch.equal, results[0], other))


@pytest.mark.parametrize("count", [0, 5])
def test_a_view_of_nothing_is_the_background(count):
    gaussians, camera = random_scene(2, count)
    rendering, backward = render_with_backward(gaussians, camera, BACKGROUND, Options(near=100.0))
    assert torch.equal(rendering.colour[:, 3, 4], torch.tensor(BACKGROUND))
    assert not rendering.alpha.any() and not rendering.depth.any()
    assert len(backward(torch.ones_like(rendering.colour)).rows) == 0


@pytest.mark.parametrize("field", ["means", "log_scales", "quats", "logit_opacities"])
def test_a_nan_gaussian_is_not_drawn(field):
    gaussians, camera = random_scene(3)
    expected = render(gaussians[75:], camera).colour
    getattr(gaussians, field)[:75] = torch.nan
    assert torch.equal(render(gaussians, camera).colour, expected)


@pytest.mark.skipif(LANES == 8, reason="the other tests already run on eight lanes")
def test_the_kernels_hold_on_eight_lanes():
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-q", "-k", "autograd or twin", "tests/gs_ns", "tests/ns_common"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
