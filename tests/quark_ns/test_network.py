"""The network against the paper's definitions, and the invariances that it must have."""

import math
from dataclasses import replace

import grimp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from ns_common.camera import Camera
from ns_common.image.metrics import psnr
from ns_common.procedural.courtyard import courtyard
from ns_common.procedural.tracer import trace
from ns_common.rendering import BLACK
from quark_ns.network import precision
from quark_ns.network.attention import Attention, Updates
from quark_ns.network.batch import collate
from quark_ns.network.blocks import ConvBlock
from quark_ns.network.encoder import encode_rays
from quark_ns.network.presets import PRESETS
from quark_ns.network.prior.cost_volume import to_layers
from quark_ns.network.quark import Quark
from quark_ns.network.reprojection import back_project, render_to_views
from quark_ns.rendering.ldm import banded_disparities, transmittances
from quark_ns.rendering.renderer import RenderInputs, render
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.batching import make_batch
from quark_ns.sources.frustum import Frustum
from quark_ns.sources.scene import Scene


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(precision, "_has_bfloat16", lambda device: False)


def perturbed(name):
    """With no weight left at zero, so that every path counts."""
    torch.manual_seed(0)
    network = Quark(PRESETS[name]).requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.02 * torch.randn_like(parameter)
    return network


def draw(network, sources):
    return render(network(make_batch(sources, network.preset)).ldm[0], RenderInputs.of(sources, BLACK))


def test_the_network_imports_no_cameras_photos_or_numpy():
    graph = grimp.build_graph("quark_ns", include_external_packages=True, cache_dir=None)
    modules = graph.find_descendants("quark_ns.network")
    imported = {name for module in modules for name in graph.find_modules_directly_imported_by(module)}
    assert "torch" in imported
    assert not [name for name in imported if name.startswith(("numpy", "cv2", "ns_common", "quark_ns.sources"))]


@pytest.mark.parametrize("name", ["small", "paper"])
@pytest.mark.parametrize("training", [False, True])
def test_a_batch_of_two_is_two_batches_of_one(capture, name, training):
    """The targets differ in pose, focal length and sources. Without gradients, the fused kernels run."""
    network, scene = perturbed(name).requires_grad_(training), Scene(capture.scaled(0.6), PRESETS[name])
    first, second = scene.capture.cameras[3], scene.capture.cameras[12]
    second = replace(second, fx=1.6 * second.fx, fy=1.6 * second.fy)
    batches = [
        make_batch(scene.sources(scene.frustum(target), views, np.array(weights)), network.preset)
        for target, views, weights in ((first, [1, 2, 5], [1, 1, 0.4]), (second, [14, 11, 8], [1, 0.7, 1]))
    ]

    def outputs(batch):
        prediction = network(batch)
        logits = [value for value in vars(prediction.ldm).values() if isinstance(value, torch.Tensor)]
        return logits + [distribution.logits for distribution in prediction.distributions]

    together, apart = outputs(collate(batches)), list(map(torch.cat, zip(*map(outputs, batches), strict=True)))
    for found, expected in zip(together, apart, strict=True):
        assert (found - expected).norm() < 5e-5 * (expected[0] - expected[1]).norm()
    if training:
        losses = (sum(output.square().mean() for output in both) for both in (together, apart))
        gradients = (torch.autograd.grad(loss, list(network.parameters())) for loss in losses)
        found, expected = (torch.cat([part.flatten() for part in parts]) for parts in gradients)
        assert (found - expected).norm() < 1e-3 * expected.norm()


def test_targets_of_different_sizes_make_no_batch(capture):
    scene, camera = Scene(capture, PRESETS["paper"]), capture.cameras[3]
    both = (scene.sources(scene.frustum(target), [1, 2]) for target in (camera, camera.scaled(0.5)))
    with pytest.raises(ValueError, match="one grid"):
        collate([make_batch(sources, scene.preset) for sources in both])


@pytest.mark.parametrize(
    ("name", "volumes", "features"),
    [
        (
            "paper",
            [(24, 36, 64), (24, 36, 64), (24, 72, 128), (24, 72, 128), (12, 144, 256), (6, 288, 512)],
            [(36, 60), (36, 60), (72, 120), (72, 120), (144, 240), (288, 480)],
        ),
        (
            "paper-plus",
            [(32, 54, 96), (32, 54, 96), (32, 108, 192), (32, 108, 192), (16, 216, 384), (8, 432, 768)],
            [(54, 90), (54, 90), (108, 180), (108, 180), (216, 360), (432, 720)],
        ),
    ],
)
def test_the_papers_tables(split, name, volumes, features):
    """Runs the network at full size on tensors that have shapes but no data."""
    capture, camera, _ = split
    preset, seen = PRESETS[name], []
    network = Quark(preset).to("meta")
    rows, columns = preset.feature_grid(1800, 1080)
    images = torch.empty(8, rows * preset.input_zoom, columns * preset.input_zoom, 4, device="meta")
    for step in network.steps:
        step.update.register_forward_hook(lambda _, inputs, output: seen.append(output.shape))
        step.fusion.register_forward_hook(lambda _, inputs, output: seen.append(output.shape))
    scene = Scene(capture, preset, "meta")
    sources = scene.sources(scene.frustum(camera.resized(1920, 1080)), range(8))
    ldm = network(make_batch(sources, preset, windows=(images, sources.warps))).ldm[0]

    assert seen[0::2] == [(1, 8, *size, 32) for size in features] and seen[1::2] == [(1, *size, 32) for size in volumes]
    assert ldm.blend_logits.shape == (volumes[-1][0], 8, *volumes[-1][1:])
    blocks = [
        "".join("C" if isinstance(b, ConvBlock) else f"A{b.output.in_features // 32}" for b in step.fusion.blocks)
        for step in network.steps
    ]
    assert blocks == ["A4CC" * 3] * 3 + ["A4C" * 2, "A2C" * 2, "A1C" * 2]
    assert math.prod(preset.volume_grid(1500, 2000)) == pytest.approx(math.prod(volumes[0][1:]), rel=0.03)


@pytest.mark.parametrize("name", ["small", "paper"])
def test_the_order_of_the_sources_does_not_matter(split, name):
    capture, camera, _ = split
    network, scene = perturbed(name), Scene(capture, PRESETS[name])
    frustum = scene.frustum(camera)
    both = [scene.sources(frustum, views) for views in ([5, 6, 7, 8, 9], [8, 5, 9, 7, 6])]
    first, second = (draw(network, sources) for sources in both)
    torch.testing.assert_close(first.colour, second.colour, atol=1e-3, rtol=0)
    torch.testing.assert_close(first.depth, second.depth, atol=0, rtol=1e-3)


@pytest.mark.parametrize("name", ["small", "paper"])
def test_a_source_that_has_faded_out_is_as_good_as_gone(split, name):
    capture, camera, _ = split
    network, scene = perturbed(name), Scene(capture, PRESETS[name])
    frustum = scene.frustum(camera)
    cases = ([6, 7, 9], [1, 1, 1]), ([6, 7, 9, 8], [1, 1, 1, 1e-9]), ([6, 7, 9, 8], [1, 1, 1, 1])
    every = [scene.sources(frustum, views, np.array(weights)) for views, weights in cases]
    without, faded, present = (draw(network, sources).colour for sources in every)
    assert psnr(faded, without) > 70 and psnr(present, without) < 40


def test_the_worlds_scale_and_pose_do_not_matter(split):
    capture, camera, _ = split
    rotation, scale, shift = Rotation.random(rng=1).as_matrix(), 700.0, np.array([5e3, -2e4, 1e3])

    def moved(camera):
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = rotation @ camera.pose[:3, :3], scale * rotation @ camera.centre + shift
        return replace(camera, pose=pose)

    other = replace(
        capture, cameras=list(map(moved, capture.cameras)), points=scale * capture.points @ rotation.T + shift
    )
    network = perturbed("small")
    here = Synthesizer(network, Scene(capture, network.preset)).render(camera)
    there = Synthesizer(network, Scene(other, network.preset)).render(moved(camera))
    assert psnr(here.colour, there.colour) > 55
    torch.testing.assert_close(there.depth / scale, here.depth, rtol=0.01, atol=0)


@pytest.mark.parametrize("heads", [1, 2, 4])
def test_folded_attention_is_standard_attention(heads):
    torch.manual_seed(heads)
    channels, size = 32, 32 // heads
    standard = torch.nn.MultiheadAttention(channels, heads, bias=False, batch_first=True)
    query, key, value = standard.in_proj_weight.view(3, heads, size, channels)
    output = standard.out_proj.weight.view(channels, heads, size)
    folded = Attention(channels, heads).requires_grad_(False)
    folded.scores.query.weight.copy_((key.mT @ query).flatten(0, 1).detach() * (channels / size) ** 0.5)
    folded.output.weight.copy_(torch.einsum("ohs,hsc->ohc", output, value).flatten(1).detach())

    volume = torch.randn(1, 2, 3, 5, channels)
    warps = torch.cat([sideways(shift)[1] for shift in np.linspace(-0.2, 0.2, 7)], 1)
    updates = Updates(torch.randn(1, 7, 4, 6, channels), warps, torch.rand(1, 2, 3, 5), torch.zeros(1, 7))
    views = updates.back_projected[0].permute(2, 0, 1)
    expected = standard(F.rms_norm(volume, (channels,), eps=1e-6).view(30, 1, channels), views, views)[0]
    torch.testing.assert_close(folded(volume, updates), volume + expected.view_as(volume))


def test_layers_never_cross_and_follow_the_papers_formula():
    logits = 30 * torch.randn(6, 9, 9, generator=torch.Generator().manual_seed(0))
    depths = Frustum(None, 2.0, 50.0).depth(banded_disparities(logits))
    assert (depths[1:] <= depths[:-1]).all() and depths.min() >= 1.9999 and depths.max() <= 50.001
    layer = torch.arange(1, 7).view(6, 1, 1)
    torch.testing.assert_close(1 / depths, ((layer - 0.5) / 6 + 0.5 / 6 * logits.tanh()) * (1 / 2 - 1 / 50) + 1 / 50)


def test_the_priors_layers_keep_each_bands_mass_and_mean():
    probability = torch.rand(3, 4, 12, generator=torch.Generator().manual_seed(0)).softmax(-1)
    depth, alpha = (logits[0] for logits in to_layers(probability.permute(2, 0, 1)[None], 3))
    weights = alpha.sigmoid() * transmittances(alpha.sigmoid())
    bands, planes = probability.view(3, 4, 3, 4).permute(2, 0, 1, 3), (torch.arange(12).view(3, 1, 1, 4) + 0.5) / 12
    torch.testing.assert_close(weights, bands.sum(-1), atol=1e-3, rtol=0)
    torch.testing.assert_close(banded_disparities(depth), (bands * planes).sum(-1) / bands.sum(-1), atol=1e-3, rtol=0)


def sideways(shift):
    """A target, and the warp to a source that stands `shift` to its right."""
    target, pose = Camera(np.eye(4), 16, 16, 8, 8, 16, 16), np.eye(4)
    pose[0, 3] = shift
    return target, torch.tensor(
        Frustum(target, 1.0, 1e6).warp_to(replace(target, pose=pose).projection[None, None])
    ).float()


@pytest.mark.parametrize("shift", [0.0, 0.25])
def test_the_ray_encoding_is_of_the_parallax_between_near_and_far(shift):
    target, warps = sideways(shift)
    angles = torch.tensor([math.tanh(shift), 0])[:, None] * math.pi / 2 * 2 ** torch.arange(8)
    expected = torch.cat([angles.sin().flatten(), angles.cos().flatten()])
    torch.testing.assert_close(
        encode_rays(warps, torch.tensor([target.field]), (4, 4)), expected.expand(1, 1, 4, 4, -1), atol=1e-3, rtol=0
    )


def test_layers_go_to_a_view_with_parallax_and_occlusion_and_come_back():
    _, warps = sideways(0.25)
    layers = torch.tensor([0.25, 0.75]).view(2, 1, 1).expand(1, 2, 16, 16)  # They shift by 1 and 3 pixels.
    appearance = torch.stack([torch.arange(16.0).expand(16, 16), torch.full((16, 16), 50.0)])[..., None]
    alphas = torch.stack([torch.ones(16, 16), (torch.arange(16) == 8).float().expand(16, 16)])
    view = render_to_views(appearance[None], alphas[None], layers, warps, (16, 16))
    expected = torch.tensor([1, 2, 3, 4, 5, 50, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0.0])
    torch.testing.assert_close(view[0, 0, 4, :, 0], expected, atol=1e-2, rtol=0)
    back = back_project(view, warps, layers).view(2, 2, 16, 16)
    assert back[0, :, 4, 8].tolist() == pytest.approx([8, 50], abs=1e-2)


def test_rendering_to_the_views_has_the_right_gradient():
    _, warps = sideways(0.2)
    torch.manual_seed(0)
    appearance, alphas = (torch.rand(1, 2, 4, 4, *shape).double().requires_grad_() for shape in ((2,), ()))
    layers = banded_disparities(torch.randn(1, 2, 4, 4).double())
    assert torch.autograd.gradcheck(
        lambda *given: render_to_views(*given, layers, warps.double(), (3, 5)), (appearance, alphas)
    )


def test_untrained_it_already_draws_the_scene(split):
    capture, camera, photo = split
    network = Quark(PRESETS["small"])
    drawn = Synthesizer(network, Scene(capture, network.preset)).render(camera)
    nearest_photo = max(psnr(other.over(BLACK), photo.over(BLACK)) for other in capture.photos)
    assert psnr(drawn.colour, photo.over(BLACK)) > nearest_photo + 5 and drawn.alpha.min() > 0.999
    true = torch.from_numpy(trace(courtyard(np.random.default_rng(0)), camera)[1])
    assert (drawn.depth / true - 1).abs().median() < 0.05
