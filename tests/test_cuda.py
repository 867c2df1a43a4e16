"""The CUDA paths, as far as a machine with no GPU can take them."""

import ctypes
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import gsplat
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from gs_ns.raster import cuda
from gs_ns.recipe import FAST_RECIPE, PoseRefinement, Recipe
from gs_ns.training import SplatTraining, adam, adam_cpu, objective
from gs_ns.training.corrections import colours
from ns_common.image import photometric
from ns_common.native import device
from ns_common.native.toolchain import require_compilers
from ns_common.training import Plan
from quark_ns.cuda import build, kernels, structs
from quark_ns.network import precision
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.rendering.cuda_graphs import Graph
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.weights import load_weights
from tests.support import raster_reference
from tests.support.devices import record_graphs
from tests.support.gpu import comparisons, workloads
from tests.support.gpu import training as training_checks

ROOT, CPU = Path(__file__).parents[1], torch.device("cpu")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc") and "CI" not in os.environ, reason="there is no nvcc")


@needs_nvcc
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_the_device_code_compiles_alone_without_spills_and_loads(architecture, tmp_path):
    for source in ROOT.glob("quark_ns/cuda/*.cu"):
        command = ["nvcc", "-std=c++17", f"-arch={architecture}", "-c", source, "-o", tmp_path / "o", "-Xptxas=-v"]
        spills = re.findall(
            r"(\d+) bytes spill", subprocess.run(command, capture_output=True, text=True, check=True).stderr
        )
        assert set(spills) == {"0"}
    library = ctypes.CDLL(str(build.build_for_gpu(architecture)))
    jobs = [kind for kind in vars(structs).values() if "columns" in dict(getattr(kind, "_fields_", ()))]
    assert len(jobs) == len(spills) // 2 and all(hasattr(library, f"run_{job.__name__}") for job in jobs)


@needs_nvcc
def test_the_host_compiler_is_told_where_the_toolkit_is(monkeypatch, tmp_path):
    """gsplat's build needs that, wherever nvcc is."""
    for variable in "CPATH", "LIBRARY_PATH":
        monkeypatch.setenv(variable, "")
    require_compilers(cuda=True)
    source = "#include <cuda_runtime.h>\nint main() { return cudaGetLastError(); }"
    assert not subprocess.run(
        ["c++", "-xc++", "-", "-lcudart", "-o", tmp_path / "a"], input=source, text=True
    ).returncode


def test_the_host_builds_pass_under_address_sanitizer():
    runtime = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {"LD_PRELOAD": " ".join(runtime), "ASAN_OPTIONS": "detect_leaks=0"}
    best = torch.backends.cpu.get_cpu_capability()
    chosen = f"({best} or AS_DEVICE) and not true_geometry"
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-k", chosen, "tests/quark_ns/test_kernels.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", ["small", "paper"])
def test_a_replayed_frame_is_the_frame_drawn_afresh(capture, monkeypatch, name):
    graphs, network = record_graphs(monkeypatch), load_weights() if name == "small" else Quark(PRESETS[name])
    plain, replaying = (Synthesizer(network, Scene(capture, network.preset)) for _ in range(2))
    replaying.uses_graphs = True
    cameras = [replace(capture.cameras[view], cx=50.0 + view) for view in (0, 1, 2, 16, 7)]
    frames = [replaying.render(camera, (0.1, 0.2, 0.3)) for camera in cameras]
    assert [graph.replays for graph in graphs] == [3]
    for camera, frame in list(zip(cameras, frames, strict=True))[2:]:
        torch.testing.assert_close(vars(frame), vars(plain.render(camera, (0.1, 0.2, 0.3))))
    assert replaying.render(cameras[0].resized(50, 40)).alpha.shape == (40, 50) and len(graphs) == 1


class NoWaiting(TorchFunctionMode):
    """Fake tensors refuse `.item()` and mixed devices themselves. These calls would wait for the GPU too."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            assert not (name in ("tensor", "new_tensor", "as_tensor") and result.is_cuda), name
            if name in ("to", "cpu", "cuda") and result.device != args[0].device:
                assert result.is_cuda and kwargs.get("non_blocking"), name
        return result


@pytest.fixture
def fake_gpu(monkeypatch):
    monkeypatch.setattr(device, "compiles", lambda tensor: False)
    monkeypatch.setattr(precision, "_has_bfloat16", lambda device: False)
    monkeypatch.setattr(objective, "spare_bytes", lambda device: 1e9)
    return FakeTensorMode(allow_non_fake_inputs=True)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("name", ["small", "paper"])
def test_a_quark_frame_never_waits_for_the_gpu(capture, fake_gpu, monkeypatch, name):
    scene, launched, network = Scene(capture, PRESETS[name]), [], Quark(PRESETS[name]).requires_grad_(False)
    sources = Synthesizer(network, scene).select(capture.cameras[3]).sources
    Synthesizer(network, scene).draw(sources)  # The host's share, which needs real pixels, is then cached.

    def launch(kind, *fields):
        assert all(field.is_cuda for field in fields if isinstance(field, torch.Tensor))
        launched.append(kind.__name__)

    monkeypatch.setattr(kernels, "_run", launch)
    with fake_gpu:
        for module in network.modules():
            module._parameters = {
                key: one if one is None else torch.empty(one.shape, device="cuda")
                for key, one in module._parameters.items()
            }
        for pyramid in sources.pyramids:
            pyramid.device = torch.device("cuda")
            pyramid.encoder_input = torch.empty(pyramid.encoder_input.shape, dtype=torch.uint8, device="cuda")
        with NoWaiting():
            assert Synthesizer(network, scene).draw(sources).colour.is_cuda
    assert {"Attend", "Splat", "CompositeUnder", "Composite"} <= set(launched)


@pytest.mark.parametrize(
    "recipe", [Recipe(), replace(FAST_RECIPE, quark_seeds=0, num_downscales=0, use_scale_regularization=True)]
)
def test_a_splat_step_never_waits_for_the_gpu_and_hands_gsplat_the_harmonics_themselves(
    capture, fake_gpu, monkeypatch, recipe
):
    state, seen = SplatTraining(capture, recipe, Plan(4000)).state_dict() | {"steps_done": 17}, []

    def rasterization(means, colors, width, height, **_):
        seen.append(colors)
        meta = {"means2d": means.new_empty(1, len(means), 2), "radii": means.new_empty(1, len(means)).int()}
        meta["means2d"].absgrad = meta["means2d"] + 1
        return means.new_empty(1, height, width, 3), means.new_empty(1, height, width, 1), meta

    monkeypatch.setattr(cuda, "rasterization", rasterization)
    monkeypatch.setattr(torch.autograd, "grad", lambda _, inputs, __: tuple(map(torch.empty_like, inputs)))
    monkeypatch.setattr(torch.Tensor, "requires_grad_", lambda tensor, *_: tensor)  # Autograd would start the driver.
    with fake_gpu:
        for part in "gaussians", "mean", "square", "statistics":
            state[part] = {name: torch.empty(tensor.shape, device="cuda") for name, tensor in state[part].items()}
        training = SplatTraining(capture, recipe, Plan(4000), "cuda:0", state)
        with NoWaiting():
            assert all(training.step().is_cuda for _ in range(4))
        assert seen[-1].untyped_storage()._cdata == training.gaussians.sh.untyped_storage()._cdata


@pytest.fixture
def cuda_branch(monkeypatch):
    """What a GPU would run, on the CPU, with the plain twin for gsplat's kernels."""

    def rasterization(*args, **kwargs):
        bound = inspect.signature(gsplat.rasterization).bind(*args, **kwargs)
        bound.apply_defaults()
        return raster_reference.rasterization(
            **{name: bound.arguments[name] for name in inspect.signature(raster_reference.rasterization).parameters}
        )

    def switch():
        monkeypatch.setattr(cuda, "rasterization", rasterization)
        for module in objective, comparisons:
            monkeypatch.setattr(module, "render_with_backward", lambda *given: cuda.rasterize(*given[:4]))
            monkeypatch.setattr(module, "photometric_loss", lambda *given: photometric.in_torch(*given[:4]))
        monkeypatch.setattr(adam_cpu, "update_tensor", adam.update_in_torch)
        monkeypatch.setattr(colours, "mapped", colours.mapped_in_torch)

    return switch


@pytest.mark.parametrize("fast", [False, True])
def test_the_cuda_branch_trains_as_the_cpu_does_and_takes_its_checkpoint(capture, cuda_branch, fast):
    small = replace(capture.scaled(0.25), points=capture.points[::250], point_colours=capture.point_colours[::250])
    extras = {"camera_optimizer": PoseRefinement("SO3xR3"), "use_bilateral_grid": True, "rasterize_mode": "antialiased"}
    recipe = replace(FAST_RECIPE, quark_seeds=0, num_downscales=0, schedule_length=None, **extras) if fast else Recipe()
    recipe = replace(recipe, warmup_length=0, refine_every=6, sh_degree_interval=3, max_gaussians=99)

    def run(until, state=None):
        training = SplatTraining(small, recipe, Plan(99), state=state)
        return [float(training.step()) for _ in range(training.steps_done, until)], training

    (expected, whole), state = run(10), run(2)[1].state_dict()
    cuda_branch()
    losses, training = run(10, state)
    assert losses == pytest.approx(expected[2:], rel=0.02) and len(training.gaussians) == len(whole.gaussians)


def test_the_fused_functions_compile_whole_and_for_any_size(monkeypatch):
    compile, graphs, counts = torch.compile, [], set()

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(
        torch, "compile", lambda function, **options: compile(function, backend=backend, fullgraph=True, **options)
    )
    monkeypatch.setattr(device, "compiles", lambda tensor: True)
    for height, width in (20, 31), (27, 25), (19, 34), (22, 23):
        given = *torch.rand(2, 3, height, width).clone().unbind(), torch.ones(height, width), torch.tensor(0.2)
        given = [tensor.clone() for tensor in given]
        torch.testing.assert_close(photometric._closed_form(*given), photometric._closed_form.__wrapped__(*given))
        ours = [*(torch.rand(height, width) for _ in range(4)), torch.rand(width + 2)]
        adam._step.__wrapped__(*(theirs := [tensor.clone() for tensor in ours]))
        adam._step(*ours)
        torch.testing.assert_close(ours, theirs)
        counts.add(len(graphs))
    assert len(counts) == 1 and graphs


def test_gpu_check_fails_without_a_gpu_and_needs_no_nerfstudio(tmp_path):
    for name in "nerfstudio", "tyro", "viser", "plyfile", "pytest":
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        ["make", "gpu-check", f"PYTHON={sys.executable}"], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert result.returncode and "so nothing was checked" in result.stderr and "Traceback" not in result.stderr


def test_gpu_check_carries_on_past_a_failure(tmp_path):
    checks, output = ["no.such", "building.quark"], tmp_path / "out.json"
    command = [sys.executable, "-m", "benchmarks.gpu", *checks, "--device", "cpu", "--output", output]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 1
    failed, passed = json.loads(output.read_text())["checks"].values()
    assert not failed["passed"] and "KeyError" in failed["output"][-1] and passed["passed"]


def scaled_output(job, factor, backward=False):
    """A fault in one of Quark's kernels. Its last field is an output, and `Blend` has more fields going backward."""

    def perturb(patch):
        run = kernels._run

        def faulty(kind, *fields):
            run(kind, *fields)
            if kind is job and backward == (kind is structs.Blend and len(fields) == len(kind._fields_)):
                for output in fields[-2:] if backward else fields[-1:]:
                    output *= factor

        patch.setattr(kernels, "_run", faulty)

    return perturb


def wrapped(owner, name, wrapper):
    return lambda patch: patch.setattr(owner, name, partial(wrapper, getattr(owner, name)))


def stale_replay(patch):
    patch.setattr(Graph, "__call__", lambda graph, *_: graph.replay())


def more_opaque(render, gaussians, *rest):
    return render(replace(gaussians, logit_opacities=gaussians.logit_opacities + 0.3), *rest)


def other_ssim_weight(loss, image, photo, background, weight, workspace):
    return loss(image, photo, background, 1.05 * weight, workspace)


def no_adam(patch):
    patch.setattr(adam_cpu, "update_tensor", lambda *_: None)


FAULTS = {
    "quark_kernels": {
        "composite": scaled_output(structs.Composite, 1.02),
        "match": scaled_output(structs.Match, 1.02),
        "inconsistency": scaled_output(structs.Inconsistency, 1.02),
        "quantiles": scaled_output(structs.Quantiles, 1.02),
        "blend": scaled_output(structs.Blend, 1.02),
        "d disparities": scaled_output(structs.Blend, 1.02, backward=True),
        "attention 1": scaled_output(structs.Attend, 1.02),
        "to views$": scaled_output(structs.CompositeUnder, 1.02),
        "to views": scaled_output(structs.Splat, 0.9),
    },
    "quark_frames": {"small 5": stale_replay},
    "quark_gradients": {"paper gradient": scaled_output(structs.Blend, 2, backward=True)},
    "rasterizer": {"alpha": wrapped(comparisons, "render_with_backward", more_opaque)},
    "loss_and_adam": {"loss": wrapped(comparisons, "photometric_loss", other_ssim_weight), "Adam 0": no_adam},
}
"""For each comparison, faults by a result that must show them."""


@pytest.mark.parametrize("name", comparisons.COMPARISONS)
def test_each_gpu_check_runs_when_rehearsed_on_the_cpu(name, monkeypatch):
    """It passes on a second device that is really the CPU, and fails if a kernel is wrong on that device alone."""
    record_graphs(monkeypatch)
    monkeypatch.setattr(comparisons, "SIZE", (45, 35))
    monkeypatch.setattr(comparisons, "courtyard", cache(comparisons.courtyard))
    comparison, stand_in = comparisons.COMPARISONS[name], torch.device("cpu", 0)
    on_the_cpu = cache(lambda: list(comparison.compute(CPU)))

    def check(perturb):
        def compute(on):
            if on == CPU:
                return on_the_cpu()
            with monkeypatch.context() as patch:
                perturb(patch)
                return list(comparison.compute(on))

        replace(comparison, compute=compute).check(stand_in)

    check(lambda patch: None)
    for result, perturb in FAULTS[name].items():
        with pytest.raises(AssertionError, match=f"from the CPU's: .*{result}"):
            check(perturb)


@pytest.mark.parametrize(
    ("check", "perturb"),
    [
        (training_checks.splats, no_adam),
        (training_checks.fast_splats, no_adam),
        (training_checks.quark, scaled_output(structs.Blend, -1, backward=True)),
    ],
)
def test_each_gpu_training_check_passes_on_the_cpu_and_fails_on_a_wrong_kernel(check, perturb, monkeypatch):
    check(CPU)
    perturb(monkeypatch)
    with pytest.raises(AssertionError, match="gained less"):
        check(CPU)


def test_the_timed_work_is_the_real_work(monkeypatch, cuda_branch):
    graphs, size = record_graphs(monkeypatch), (48, 32)
    first, second = workloads.compositor(CPU, size, 2)()
    assert graphs[0].replays == 1 and first.shape == (6, 32, 48) and first.equal(second) and first[:3].std() > 0.05
    frames = workloads.QuarkFrames("paper-plus", CPU, size)
    assert frames.draw().colour.equal(frames.encode_and_draw().colour) and frames.select_and_draw().alpha.all()
    assert workloads.splat_frame(CPU, size, 90)().alpha.any()
    cuda_branch()
    ours, splatfactos = (float(steps()) for steps in workloads.splat_steps(CPU, (32, 24), 30, 8))
    assert 0.05 < ours < 1 and 0.05 < splatfactos < 1
