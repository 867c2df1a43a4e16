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
from pathlib import Path
from types import SimpleNamespace

import gsplat
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from benchmarks.gpu import __main__ as gpu_check
from benchmarks.gpu import agreement, speed
from gs_ns.raster import cuda
from gs_ns.recipe import FAST_RECIPE, PoseRefinement, Recipe
from gs_ns.training import SplatTraining, adam, adam_cpu, objective
from gs_ns.training.corrections import colours
from ns_common.image import photometric
from ns_common.native import device
from ns_common.native.toolchain import require_compilers
from ns_common.training import Plan
from quark_ns.cuda import build, kernels
from quark_ns.network import precision
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.weights import load_weights
from tests.support import raster_reference
from tests.support.devices import record_graphs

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
    jobs = [kind for kind in vars(kernels).values() if "columns" in dict(getattr(kind, "_fields_", ()))]
    assert len(jobs) == len(spills) // 2 and all(hasattr(library, f"run{job.__name__}") for job in jobs)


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
    replaying.replays = True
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
    sources = Synthesizer(network, scene).choose(capture.cameras[3]).sources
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
        for textures in sources.textures:
            textures._levels[None], textures.reduced = (
                torch.empty(form.shape, dtype=torch.uint8, device="cuda") for form in (textures.full, textures.reduced)
            )
        with NoWaiting():
            assert Synthesizer(network, scene).draw(sources).colour.is_cuda
    assert {"_Attend", "_Splat", "_Behind", "_Composite"} <= set(launched)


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
        for module in objective, agreement:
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
    for name in "nerfstudio", "tyro", "viser", "plyfile":
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        ["make", "gpu-check", f"PYTHON={sys.executable}"], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert result.returncode and "so nothing was checked" in result.stderr and "Traceback" not in result.stderr


def test_gpu_check_carries_on_past_a_failure(tmp_path):
    assert not gpu_check.run_all([[["no.such", "building.quark"]]], "cpu", {}, tmp_path / "out.json")
    checks = json.loads((tmp_path / "out.json").read_text())["checks"]
    assert [check["passed"] for check in checks.values()] == [False, True] and "KeyError" in checks["no.such"][
        "output"
    ][-1]


def test_a_comparison_notices_a_wrong_result():
    with pytest.raises(AssertionError, match=r"CPU's: b$"):
        agreement.compare(
            lambda on: [("a", torch.ones(3)), ("b", torch.ones(3) + (on.index or 0))], SimpleNamespace(index=1), 0.1
        )


@pytest.mark.parametrize("name", [name for name in gpu_check.CHECKS if not name.startswith("building")])
def test_each_gpu_check_runs_when_rehearsed_on_the_cpu(name, monkeypatch, capsys, cuda_branch):
    record_graphs(monkeypatch)
    monkeypatch.setattr(agreement, "SIZE", (61, 43))
    for constant, value in {"SIZE": (64, 36), "MILLION": 30, "REPEATS": 1}.items():
        monkeypatch.setattr(speed, constant, value)
    if name == "speed.splat_step":
        small = speed.courtyard(2, 32, 24, 0.1)
        monkeypatch.setattr(speed, "courtyard", lambda *_: small)
        cuda_branch()
    gpu_check.CHECKS[name](CPU)
    assert re.search(r"\d", capsys.readouterr().out)
