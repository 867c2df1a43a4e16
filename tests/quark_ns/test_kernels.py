"""The native kernels, in each of their host builds, against PyTorch."""

import ctypes
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ns_common.capture.photo import Photo
from ns_common.image.metrics import psnr
from ns_common.procedural.courtyard import courtyard
from ns_common.procedural.tracer import trace
from ns_common.rendering import BLACK
from quark_ns.cuda import build, kernels, structs
from quark_ns.network.attention import Updates
from quark_ns.network.presets import PRESETS
from quark_ns.network.reprojection import render_to_views_in_torch
from quark_ns.rendering.ldm import LayeredDepthMap, banded_disparities
from quark_ns.rendering.renderer import RenderInputs, render
from quark_ns.sources.frustum import Frustum
from quark_ns.sources.pyramids import SourcePyramid
from quark_ns.sources.scene import Scene
from tests.support import quark_reference

BUILDS = ["DEFAULT", "AVX2", "AVX512"]
BEST = torch.backends.cpu.get_cpu_capability()
BACKGROUND = (0.2, 0.4, 0.9)


@pytest.fixture(params=[*BUILDS[: BUILDS.index(BEST) + 1 if BEST in BUILDS else 1], "AS_DEVICE"], autouse=True)
def host_build(request, monkeypatch):
    """AS_DEVICE has the GPU's bodies and its blocks and threads."""
    flags = ["-fsanitize=address", "-O1"] * ("asan" in os.environ.get("LD_PRELOAD", ""))
    library = ctypes.CDLL(str(build.build_for_host(request.param, *flags)))
    monkeypatch.setattr(kernels, "library", lambda device: library)


def sources_for(split, views, size=None):
    capture, camera, _ = split
    scene = Scene(capture, PRESETS["small"])
    frustum = scene.frustum(camera.resized(*size) if size else camera)
    sources, rng = scene.sources(frustum, scene.select(camera).ranking[:views]), np.random.default_rng(views)
    smaller = pyramid_of(sources.pyramids[0].photo.resized(38, 40))
    gains, weights = rng.uniform(0.95, 1.05, (views, 3)), np.linspace(1, 0.1, views)
    return replace(
        sources,
        pyramids=[*sources.pyramids[:-1], smaller] if views > 2 else sources.pyramids,
        gains=gains,
        weights=weights,
    )


def draw(ldm, sources, background=BLACK):
    return render(ldm, RenderInputs.of(sources, background))


def composite(ldm, sources):
    return kernels.composite(ldm, sources.packed(), (sources.frustum.camera.height, sources.frustum.camera.width))


def two_targets_warps(split, views):
    warps = torch.tensor(sources_for(split, views).warps).float()
    return torch.stack([warps, warps.flip(0)])


def pyramid_of(photo):
    return SourcePyramid(photo, (8, 8), torch.device("cpu"))


def random_ldm(layers, views, height, width):
    logits = 3 * torch.randn(layers, 2 + views, height, width, generator=torch.Generator().manual_seed(layers))
    return LayeredDepthMap(logits[:, 0], logits[:, 1], logits[:, 2:])


@pytest.mark.parametrize(
    ("layers", "views", "grid", "size"),
    [(6, 8, (18, 32), (112, 80)), (1, 1, (1, 1), (5, 3)), (3, 5, (21, 37), (37, 21)), (8, 2, (40, 50), (19, 33))],
)
@pytest.mark.parametrize("banded", [True, False])
def test_the_compositor_agrees_with_pytorch(split, layers, views, grid, size, banded):
    sources, ldm = sources_for(split, views, size), random_ldm(layers, views, *grid)
    if not banded:
        ldm = replace(ldm, depth_logits=ldm.depth_logits.sigmoid(), banded=False, sharpening=torch.randn(3, *grid) / 3)
    ours, twin = composite(ldm, sources), quark_reference.composite(ldm, sources)
    torch.testing.assert_close(ours[:5], twin[:5], atol=1 / 255, rtol=0)
    torch.testing.assert_close(ours[4] * ours[5], twin[4] * twin[5], atol=5e-3, rtol=1e-3)
    for_training = replace(ldm, alpha_logits=ldm.alpha_logits.clone().requires_grad_())
    torch.testing.assert_close(
        *(draw(one, sources, BACKGROUND).colour for one in (ldm, for_training)), atol=2 / 255, rtol=0
    )


@pytest.mark.parametrize(("views", "size"), [(8, (112, 80)), (3, (19, 7))])
def test_the_blends_gradients_agree_with_autograd(split, views, size):
    sources, ldm = sources_for(split, views, size), random_ldm(3, views, *size[::-1])
    given = banded_disparities(ldm.depth_logits).requires_grad_(), ldm.blend_logits.clone().requires_grad_()
    wanted = torch.randn(3, 3, *size[::-1], generator=torch.Generator().manual_seed(0))
    both = kernels.blend(sources.packed(), *given), quark_reference.blend(sources, *given)
    ours, twin = (torch.autograd.grad(colours[:, :3], given, wanted) for colours in both)
    for own, expected in zip(ours, twin, strict=True):
        # A sample that rounding moves across a texel's edge has another slope.
        assert (
            expected.abs().mean() > 1e-3 and (~torch.isclose(own, expected, rtol=1e-2, atol=1e-3)).float().mean() < 2e-3
        )


def test_the_true_geometry_gives_the_true_picture(split):
    _, camera, photo = split
    depth = torch.from_numpy(trace(courtyard(np.random.default_rng(0)), camera)[1])
    sources = replace(
        sources_for(split, 2), frustum=Frustum(camera, 1.0, 20.0), weights=np.ones(2), gains=np.ones((2, 3))
    )
    within = 4 * (1 / depth - 1 / 20) / (1 - 1 / 20) - torch.arange(4)[:, None, None]
    depth_logits = (2 * within.clamp(1e-4, 1 - 1e-4) - 1).atanh()
    ldm = LayeredDepthMap(depth_logits, torch.where(within >= 0, 20.0, -20.0), torch.zeros(4, 2, *depth.shape))
    drawn = draw(ldm, sources)
    torch.testing.assert_close(drawn.depth, depth, rtol=1e-3, atol=0)
    assert psnr(drawn.colour, photo.over(BLACK)) > 26
    wrong = draw(ldm, replace(sources, frustum=Frustum(camera, 0.5, 20.0)), BLACK)
    assert psnr(wrong.colour, photo.over(BLACK)) < 21


def test_masked_pixels_are_never_blended_in(split):
    sources = sources_for(split, 2)
    red, green = (torch.tensor(colour).byte().expand(80, 112, 3) for colour in ((255, 0, 0), (0, 255, 0)))
    photos = [pyramid_of(Photo(red, torch.zeros(80, 112, dtype=torch.bool))), pyramid_of(Photo(green))]
    ldm = LayeredDepthMap(torch.zeros(1, 1, 1), torch.full((1, 1, 1), 20.0), torch.tensor([9.0, 0]).view(1, 2, 1, 1))
    colour = draw(ldm, replace(sources, pyramids=photos), BLACK).colour
    torch.testing.assert_close(colour, Photo(green).over(BLACK))


def test_logits_that_are_not_numbers_read_nothing_outside_the_photos(split):
    """Each photo lies inside a larger buffer, whose other pixels must not matter. Nor may the fault spread."""
    sources, clean, broken = sources_for(split, 4), random_ldm(3, 4, 9, 20), random_ldm(3, 4, 9, 20)
    broken.depth_logits[:, :, :3], broken.blend_logits[:, 0, :, 3:5] = torch.nan, torch.inf
    extreme = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -1e30]).repeat(3, 9, 4)
    unbanded = replace(clean, depth_logits=extreme, banded=False)

    def drawn(ldm, surround):
        images = [F.pad(image, (0, 0, 0, 0, 200, 200), value=surround)[200:-200] for image in sources.images()]
        packed = structs.pack_views(images, sources.warps, sources.gains, sources.weights, (1, 9), (), sources.device)
        return kernels.composite(ldm, packed, (80, 112))

    for ldm in broken, unbanded:
        torch.testing.assert_close(drawn(ldm, 0), drawn(ldm, 255), atol=0, rtol=0, equal_nan=True)
        assert drawn(ldm, 0)[4].isfinite().all()
    before, after = drawn(clean, 0), drawn(broken, 0)
    assert not torch.allclose(before[..., :28], after[..., :28], atol=0.1)
    torch.testing.assert_close(after[..., 32:], before[..., 32:], atol=2e-3, rtol=0)


@pytest.mark.parametrize(("views", "layers"), [(8, 5), (3, 7), (1, 2)])
def test_the_matching_kernels_agree_with_pytorch(split, views, layers):
    sources, at = sources_for(split, views), banded_disparities(random_ldm(layers, 1, 13, 19).depth_logits)
    weights = np.random.default_rng(0).uniform(0.01, 1, (structs.WEIGHTINGS, views))
    torch.testing.assert_close(
        kernels.match(sources.packed(2 * 19, weights), at[None])[0],
        quark_reference.match(sources, at, weights),
        atol=2e-4,
        rtol=0,
    )
    expected = quark_reference.inconsistency(sources, at)
    packed = sources.packed(19, [np.sqrt(sources.proximity)])
    for count in 1, kernels.VIEW_FEATURES:
        torch.testing.assert_close(
            kernels.inconsistency(packed, at[None], count)[0], expected[:, :, :count], atol=2e-4, rtol=0
        )


@pytest.mark.parametrize(("hypotheses", "count", "grid"), [(96, 16, (5, 21)), (16, 4, (9, 40)), (2, 1, (1, 1))])
def test_the_quantiles_agree_with_pytorch(hypotheses, count, grid):
    at, logits = torch.rand(2, hypotheses, *grid, generator=torch.Generator().manual_seed(0))
    at, probability, sizes = at.sort(0).values, (9 * logits).softmax(0), (count, 2 * grid[0], 2 * grid[1])
    ours = kernels.quantiles(at[None], probability[None], *sizes)[0]
    torch.testing.assert_close(ours, quark_reference.quantiles(at, probability, *sizes), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("views", "heads", "volume", "grid"),
    [(8, 4, (3, 9, 21), (7, 11)), (3, 7, (2, 1, 5), (1, 1)), (1, 2, (1, 35, 31), (9, 2))],
)
@pytest.mark.parametrize(("kind", "tolerance"), [(torch.float32, 2e-4), (torch.bfloat16, 2e-2)])
def test_fused_attention_agrees_with_pytorch(split, views, heads, volume, grid, kind, tolerance):
    torch.manual_seed(0)
    warps, queries = (
        two_targets_warps(split, views),
        torch.randn(2, *volume, heads, 32).div(3).to(kind),
    )
    updates = Updates(
        torch.randn(2, views, *grid, 32).to(kind),
        warps,
        banded_disparities(torch.randn(2, *volume)),
        -3 * torch.rand(2, views),
    )
    ours, twin = updates.attend(queries), updates.attend_in_torch(queries.float())
    assert ours.dtype == kind and twin.std() > 0.1
    torch.testing.assert_close(ours.float(), twin, atol=tolerance, rtol=0)
    one = queries[..., :1, :]
    torch.testing.assert_close(updates.scores(one), updates.scores(one.float().requires_grad_()), atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("views", "volume", "grid"), [(8, (5, 19, 37), (11, 23)), (2, (2, 3, 5), (13, 7)), (1, (1, 1, 1), (1, 1))]
)
def test_the_fused_render_to_the_views_agrees_with_pytorch(split, views, volume, grid):
    torch.manual_seed(0)
    warps = two_targets_warps(split, views)
    given = torch.rand(2, *volume, 32), torch.rand(2, *volume), banded_disparities(torch.randn(2, *volume)), warps, grid
    torch.testing.assert_close(kernels.render_to_views(*given), render_to_views_in_torch(*given), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("views", "height", "width"), [(1, 1, 1), (3, 7, 19), (2, 33, 129)])
def test_every_element_is_visited_once(views, height, width):
    """Each cell adds its 1s to its own pixel."""
    warps = torch.tensor([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]).repeat(views, 1, 1)
    ones, counts = torch.ones(height, width, 32), torch.zeros(views, height, width, 34)
    kernels._run(structs.Splat, ones.numel(), views, width, height, width, height, warps, ones, ones, ones, counts)
    torch.testing.assert_close(counts, torch.ones_like(counts), atol=1e-3, rtol=0)
