"""ns-eval, ns-render, ns-export and the demo."""

import json
import math
import os
import shlex
import shutil
import signal

import imageio.v3 as iio
import numpy as np
import psutil
import pytest
from plyfile import PlyData

from tests.support.commands import evaluate, run
from tests.support.independent_renderer import score_ply
from tests.support.signals import ctrl_c_not_ignored


def psnr(a, b):
    return -10 * np.log10(np.square((a[..., :3].astype(float) - b) / 255).mean())


def test_ns_eval_scores_the_pictures_that_ns_render_writes(config, in_process, capture, tmp_path):
    scores = evaluate(config)
    assert all(map(math.isfinite, scores.values()))
    assert scores["psnr"] > 20 and 0.6 < scores["ssim"] < 1 and 0 < scores["lpips"] < 0.4 and scores["fps"] > 1

    in_process("ns-render", "dataset", "--load-config", config, "--output-path", tmp_path, "--image-format", "png")
    assert {path.name for path in (tmp_path / "test").iterdir()} == {"rgb", "gt-rgb", "depth", "accumulation"}
    drawn = [
        psnr(iio.imread(tmp_path / "test/rgb" / capture.names[i]), capture.photos[i].pixels.numpy()) for i in (0, 8, 16)
    ]
    assert np.mean(drawn) == pytest.approx(scores["psnr"], abs=0.05)


def test_ns_eval_without_the_network_leaves_out_only_lpips(runs, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    finished = run("ns-eval", "--load-config", runs["quark-gs"], "--output-path", tmp_path / "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())["results"]
    assert "psnr" in scores and "lpips" not in scores and any("LPIPS is left out" in line for _, line in finished.lines)


def test_ns_render_interpolate(config, in_process, tmp_path):
    video = tmp_path / "path.mp4"
    in_process("ns-render", "interpolate", "--load-config", config, "--output-path", video, "--interpolation-steps", 3)
    frames = iio.imread(video, plugin="pyav")
    assert frames.shape[1:] == (80, 112, 3) and len(frames) >= 6 and frames[0].std() > 20


def nerfstudio_pose(config, camera):
    """Returns a camera's pose in the world of a run, with nerfstudio's axes."""
    world = json.loads(config.with_name("dataparser_transforms.json").read_text())
    pose = np.vstack([world["transform"], (0, 0, 0, 1)]) @ camera.pose @ np.diag([1, -1, -1, 1])
    pose[:3, 3] *= world["scale"]
    return pose


def camera_path(config, capture, folder, kind="perspective", **extra):
    """Saves a path of the 9th view alone, as the viewer would, and returns the command that renders it."""
    camera = capture.cameras[8]
    pose = nerfstudio_pose(config, camera)
    key = {"camera_to_world": pose.ravel().tolist(), "fov": np.degrees(2 * np.arctan(40 / camera.fy)), "aspect": 1.4}
    path = {"camera_type": kind, "render_height": 80, "render_width": 112, "seconds": 1, "camera_path": [key], **extra}
    (folder / "path.json").write_text(json.dumps(path))
    files = "--camera-path-filename", folder / "path.json", "--output-path", folder / "frames"
    return (
        "ns-render",
        "camera-path",
        "--load-config",
        config,
        *files,
        "--output-format",
        "images",
        "--image-format",
        "png",
    )


def test_ns_render_camera_path(config, in_process, capture, tmp_path):
    in_process(*camera_path(config, capture, tmp_path))
    assert psnr(iio.imread(tmp_path / "frames/00000.png"), capture.photos[8].pixels.numpy()) > 23


def test_a_crop_box_shows_its_background(config, in_process, capture, tmp_path):
    crop = {"crop_bg_color": {"r": 255, "g": 0, "b": 255}, "crop_center": [0, 0, 99], "crop_scale": [1, 1, 1]}
    in_process(*camera_path(config, capture, tmp_path, crop=crop))
    assert (iio.imread(tmp_path / "frames/00000.png") == (255, 0, 255)).all()


def test_quark_render_crops_as_ns_render_does(ns_train, in_process, capture, capture_folder, tmp_path):
    every_photo = "nerfstudio-data", "--eval-mode", "all", "--load-3D-points", True
    config = ns_train("quark-ldm", 0, *every_photo).with_name("config.yml")
    box = {"crop_center": [0.3, 0.2, -0.4], "crop_scale": [9, 2.5, 1], "crop_rot": [0.3, -0.2, 0.7]}
    crop = box | {"crop_bg_color": {"r": 255, "g": 0, "b": 128}}
    in_process(*camera_path(config, capture, tmp_path, crop=crop))
    in_process(
        "quark", "render", capture_folder, "--camera-path", tmp_path / "path.json", "--output", tmp_path / "ours"
    )
    ours, theirs = (iio.imread(tmp_path / folder / "00000.png") for folder in ("ours", "frames"))
    assert 0.1 < (ours == (255, 0, 128)).all(-1).mean() < 0.9 and psnr(ours, theirs) > 45


def test_a_lens_that_cannot_be_drawn_is_refused(runs, in_process, capture, tmp_path):
    with pytest.raises(SystemExit, match="Only perspective"):
        in_process(*camera_path(runs["quark-gs"], capture, tmp_path, "equirectangular"))


def test_the_exported_ply_draws_the_same_in_other_code(runs, capture_folder, tmp_path):
    config = runs["quark-gs"]
    run("ns-export", "gaussian-splat", "--load-config", config, "--output-dir", tmp_path)
    vertices = PlyData.read(tmp_path / "splat.ply")["vertex"]
    assert len(vertices.properties) == 62 and vertices["f_rest_44"].any()
    independent = score_ply(tmp_path / "splat.ply", config.with_name("dataparser_transforms.json"), capture_folder)
    assert independent == pytest.approx(evaluate(config)["psnr"], abs=0.1)


def test_ns_export_crops_a_fast_run_to_the_box(ns_train, in_process, tmp_path):
    config = ns_train("quark-gs-fast", 30).with_name("config.yml")
    box = "--obb-center", 0, 0, 0, "--obb-rotation", 0, 0, 0, "--obb-scale", 3, 3, 3
    for name, flags in ("all", ()), ("box", box):
        in_process("ns-export", "gaussian-splat", "--load-config", config, "--output-dir", tmp_path / name, *flags)
    whole, cropped = (PlyData.read(tmp_path / name / "splat.ply")["vertex"] for name in ("all", "box"))
    inside = np.abs([whole[axis] for axis in "xyz"]).max(0) < 1.5
    assert 0 < inside.mean() < 1 and np.array_equal(whole.data[inside], cropped.data)


@pytest.mark.parametrize(
    ("method", "exporter", "file", "flags"),
    [
        ("quark-gs", ["pointcloud", "--normal-method", "open3d"], "points.ply", ["--as", "points"]),
        ("quark-gs", ["poisson"], "mesh.ply", ["--as", "mesh"]),
        ("quark-gs", ["marching-cubes"], "mesh.ply", ["--as", "mesh"]),
        ("quark-ldm", ["tsdf"], "mesh.ply", ["--as", "mesh"]),
        ("quark-ldm", ["gaussian-splat"], "splat.ply", []),
    ],
)
def test_an_exporter_that_cannot_take_a_run_names_the_command_that_can(
    runs, in_process, tmp_path, method, exporter, file, flags
):
    run, folder = shutil.copytree(runs[method].parent, tmp_path / "Ann's $run"), tmp_path / "my exports"
    with pytest.raises(SystemExit, match=f"^Error: `ns-export {exporter[0]}` cannot .*: quark export .*$") as refusal:
        in_process("ns-export", *exporter, "--load-config", run / "config.yml", f"--output-dir={folder}")
    command = shlex.split(str(refusal.value).partition("instead: ")[2])
    assert command == ["quark", "export", str(run), str(folder / file), *flags]
    if exporter[0] == "pointcloud":
        in_process(*command, "--detail", 32)
        assert len(PlyData.read(folder / file)["vertex"]) > 100


def test_ns_export_cameras_gives_each_photos_pose_in_the_runs_world(config, in_process, capture, tmp_path):
    in_process("ns-export", "cameras", "--load-config", config, "--output-dir", tmp_path)
    for split, views in ("train", [view for view in range(17) if view % 8]), ("eval", [0, 8, 16]):
        frames = json.loads((tmp_path / f"transforms_{split}.json").read_text())
        assert [os.path.basename(frame["file_path"]) for frame in frames] == [capture.names[view] for view in views]
        expected = [nerfstudio_pose(config, capture.cameras[view])[:3] for view in views]
        assert np.allclose([frame["transform"] for frame in frames], expected, atol=1e-5)


@ctrl_c_not_ignored()
def test_the_demo_scores_exports_and_serves(start, capture_folder, tmp_path):
    steps = "--splat-steps", 20, "--quark-steps", 2
    process, _ = start(
        "quark", "demo", "--data", capture_folder, "--output-dir", tmp_path, *steps, ready="held-out photos:"
    )
    lines = [next(process.stdout) for _ in range(2)]
    assert [line.split()[:2] for line in lines] == [["quark-gs", "PSNR"], ["quark-ldm", "PSNR"]]
    assert "http://127.0.0.1:" in next(line for line in process.stdout if "The viewer is at" in line)
    assert len(PlyData.read(next(tmp_path.rglob("splat.ply")))["vertex"].properties) == 62
    (viewer,) = psutil.Process(process.pid).children()
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 0 and not viewer.is_running()
