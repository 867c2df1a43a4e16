"""The native kernels, in each of their host builds, against PyTorch."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ns_common.metrics import psnr
from ns_common.photo import Photo
from ns_common.procedural.courtyard import courtyard
from ns_common.procedural.tracer import trace
from ns_common.rendering import BLACK
from quark_ns.cuda import build, kernels
from quark_ns.frustum import Frustum
from quark_ns.ldm import LayeredDepthMap, positions, project
from quark_ns.network.presets import PRESETS
from quark_ns.renderer import render
from quark_ns.scene import Scene
from quark_ns.sources import FEATHER, UNSEEN, to_texture

BUILDS = ["DEFAULT", "AVX2", "AVX512"]
BEST = torch.backends.cpu.get_cpu_capability()
BACKGROUND = (0.2, 0.4, 0.9)


@pytest.fixture(params=BUILDS[: BUILDS.index(BEST) + 1] if BEST in BUILDS else BUILDS[:1], autouse=True)
def host_build(request, monkeypatch):
    library = ctypes.CDLL(str(build.build_for_host(request.param)))
    monkeypatch.setattr(kernels, "library", lambda device: library)


def sources_for(split, views, size=None):
    capture, camera, _ = split
    scene = Scene(capture, PRESETS["small"])
    frustum = scene.frustum(camera.resized(*size) if size else camera)
    return scene.sources(frustum, scene.nearest(frustum)[:views])


def random_ldm(layers, views, height, width):
    logits = 3 * torch.randn(layers, 2 + views, height, width, generator=torch.Generator().manual_seed(layers))
    return LayeredDepthMap(logits[:, 0], logits[:, 1], logits[:, 2:])


@pytest.mark.parametrize(
    ("layers", "views", "grid", "size"),
    [(6, 8, (18, 32), (112, 80)), (1, 1, (1, 1), (5, 3)), (3, 5, (21, 37), (37, 21)), (8, 2, (40, 50), (19, 33))],
)
def test_the_compositor_agrees_with_the_differentiable_renderer(split, layers, views, grid, size):
    sources, ldm = sources_for(split, views, size), random_ldm(layers, views, *grid)
    sources = replace(sources, photos=[sources.photos[0][::2, ::3].contiguous(), *sources.photos[1:]])
    ours, twin = kernels.composite(ldm, sources, BACKGROUND), render(ldm, sources, BACKGROUND)
    torch.testing.assert_close(ours.colour, twin.colour, atol=1 / 255, rtol=0)
    torch.testing.assert_close(ours.alpha, twin.alpha, atol=3e-4, rtol=0)
    torch.testing.assert_close(ours.depth * ours.alpha, twin.depth * twin.alpha, atol=3e-3, rtol=1e-3)


def test_the_true_geometry_gives_the_true_picture(split):
    _, camera, photo = split
    depth = torch.from_numpy(trace(courtyard(np.random.default_rng(0)), camera)[1])
    sources = replace(sources_for(split, 2), frustum=Frustum(camera, 1.0, 20.0))
    within = 4 * (1 / depth - 1 / 20) / (1 - 1 / 20) - torch.arange(4)[:, None, None]
    depth_logits = (2 * within.clamp(1e-4, 1 - 1e-4) - 1).atanh()
    ldm = LayeredDepthMap(depth_logits, torch.where(within >= 0, 20.0, -20.0), torch.zeros(4, 2, *depth.shape))
    drawn = kernels.composite(ldm, sources, BLACK)
    torch.testing.assert_close(drawn.depth, depth, rtol=1e-3, atol=0)
    assert psnr(drawn.colour, photo.over(BLACK)) > 26
    wrong = kernels.composite(ldm, replace(sources, frustum=Frustum(camera, 0.5, 20.0)), BLACK)
    assert psnr(wrong.colour, photo.over(BLACK)) < 21


def test_masked_pixels_are_never_blended_in(split):
    sources = sources_for(split, 2)
    red, green = (torch.tensor(colour).byte().expand(80, 112, 3) for colour in ((255, 0, 0), (0, 255, 0)))
    photos = [to_texture(Photo(red, torch.zeros(80, 112, dtype=torch.bool))), to_texture(Photo(green))]
    ldm = LayeredDepthMap(torch.zeros(1, 1, 1), torch.full((1, 1, 1), 20.0), torch.tensor([9.0, 0]).view(1, 2, 1, 1))
    colour = kernels.composite(ldm, replace(sources, photos=photos), BLACK).colour
    torch.testing.assert_close(colour, Photo(green).over(BLACK))


def test_logits_that_are_not_numbers_read_nothing_outside_the_photos(split):
    ldm = random_ldm(3, 4, 9, 20)
    ldm.depth_logits[:], ldm.blend_logits[:, 0] = torch.nan, torch.inf
    assert kernels.composite(ldm, sources_for(split, 4), BLACK).alpha.isfinite().all()


def compare_in_torch(sources, layers):
    grid = project(layers.new_tensor(sources.warps), layers)
    photos = torch.stack(list(sources.reduced)).permute(0, 3, 1, 2)[:, :3] / 255
    colours = F.grid_sample(photos, grid.flatten(1, 2), padding_mode="border", align_corners=False).unflatten(
        2, grid.shape[1:3]
    )
    seen = ((1 - grid.abs().amax(-1)) / (2 * FEATHER)).clamp(UNSEEN, 1)
    shares = seen * layers.new_tensor(sources.closeness).view(-1, 1, 1, 1)
    shares = shares / shares.sum(0)
    differences = (colours - (shares[:, None] * colours).sum(0)).abs().mean(1).clamp(max=0.15)
    cost = (shares * differences).sum(0) / (1 - shares.square().sum(0)).clamp(min=0.02)
    return torch.lerp(torch.tensor(0.1), cost, (seen.sum(0) - 1).clamp(0, 1)), differences


@pytest.mark.parametrize(("views", "planes"), [(8, 48), (3, 7), (1, 5)])
def test_the_matching_kernels_agree_with_pytorch(split, views, planes):
    sources = sources_for(split, views)
    flat = positions(torch.zeros(planes, 13, 19))
    expected = compare_in_torch(sources, flat)[0].permute(1, 2, 0)
    torch.testing.assert_close(kernels.sweep(sources, 19, 13, planes), expected, atol=2e-4, rtol=0)
    layers = positions(random_ldm(3, 1, 13, 19).depth_logits)
    expected = compare_in_torch(sources, layers)[1].transpose(0, 1)
    torch.testing.assert_close(kernels.disagreement(sources, layers), expected, atol=2e-4, rtol=0)
