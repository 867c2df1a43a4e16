"""What must not change the picture, and the smallest and most absurd captures."""

import json
import resource
import shutil
import subprocess
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from ns_common.procedural.folder import write_folder
from ns_common.training.history import read_history
from quark_cli import commands
from quark_cli.runs import Run
from tests.commands.test_export import evaluated
from tests.commands.test_outputs import psnr

SHORT = {"quark-gs": 250, "quark-gs-fast": 150, "quark-ldm": 0}


@pytest.fixture
def score(ns_train):
    def after_a_short_run(method, data, name):
        pipeline = Run.open(ns_train(method, SHORT[method], data=data, name=name)).pipeline(None)
        return pipeline.get_average_eval_image_metrics(with_lpips=False)["psnr"]

    return after_a_short_run


def edited(source, folder, change):
    shutil.copytree(source, folder)
    change(meta := json.loads((folder / "transforms.json").read_text()), folder)
    (folder / "transforms.json").write_text(json.dumps(meta))
    return folder


@pytest.mark.parametrize(("seed", "method"), list(enumerate(SHORT)))
def test_moving_the_world_renaming_its_frames_and_stray_points_change_nothing(
    score, capture, capture_folder, tmp_path, seed, method
):
    rng, cameras = np.random.default_rng(seed), []
    rotation, scale = Rotation.random(rng=rng).as_matrix(), 10.0 ** rng.choice([-3, 3])
    shift = 50 * scale * rng.normal(size=3)
    for camera in capture.cameras:
        cameras.append(replace(camera, pose=camera.pose.copy()))
        cameras[-1].pose[:3] = np.column_stack(
            [rotation @ camera.pose[:3, :3], scale * rotation @ camera.centre + shift]
        )
    strays = np.array([[np.nan, 0, 0], [3e4, 0, 0], [0, -1e5, 1e5], *[capture.points[0]] * 5])
    points, colours = (
        np.concatenate([capture.points, strays]),
        np.concatenate([capture.point_colours, capture.point_colours[:8]]),
    )
    names = [f"Été {index:03d} (1).png" for index in range(len(cameras))]
    moved = replace(
        capture, cameras=cameras, names=names, points=scale * points @ rotation.T + shift, point_colours=colours
    )
    write_folder(moved, tmp_path / "moved")
    varied = edited(tmp_path / "moved", tmp_path / "varied", lambda meta, _: rng.shuffle(meta["frames"]))
    assert score(method, varied, "varied") == pytest.approx(score(method, capture_folder, "clean"), abs=0.3)


@pytest.mark.parametrize("method", SHORT)
def test_portrait_photos_other_lenses_repeats_and_a_camera_that_sees_nothing_train_well(
    score, capture_folder, tmp_path, method
):
    def change(meta, folder):
        for frame in meta["frames"][1::4]:
            Image.open(folder / frame["file_path"]).crop((30, 0, 90, 80)).resize((60, 120)).save(
                folder / frame["file_path"]
            )
            frame |= {"w": 60, "h": 120, "cx": frame["cx"] - 30, "fl_y": 1.5 * frame["fl_y"], "cy": 1.5 * frame["cy"]}
        shutil.copy(folder / "images/0003.png", folder / "images/x.png")
        Image.new("RGB", (112, 80)).save(folder / "images/y.png")
        away = np.array(meta["frames"][3]["transform_matrix"])
        away[:3, :3], away[2, 3] = np.diag([1, -1, -1]), 12
        meta["frames"] += [meta["frames"][3] | {"file_path": "images/x.png"}]
        meta["frames"] += [meta["frames"][3] | {"file_path": "images/y.png", "transform_matrix": away.tolist()}]

    assert score(method, edited(capture_folder, tmp_path / "mixed", change), "mixed") > 21


@pytest.mark.parametrize("method", ["quark-gs-fast", "quark-ldm"])
def test_through_a_real_lens_scores_and_renders_compare_undistorted_pictures(
    ns_train, in_process, capture, tmp_path, method
):
    camera, lens = capture.cameras[0], np.array([0.3, 0, 0, 0])
    pixels = cv2.undistortImagePoints(camera.pixel_centres().reshape(-1, 1, 2), camera.intrinsics, lens) - 0.5
    where = pixels.reshape(camera.height, camera.width, 2).astype(np.float32)
    bent = [photo.resampled(lambda image: cv2.remap(image, where, None, cv2.INTER_CUBIC)) for photo in capture.photos]
    write_folder(replace(capture, photos=bent), tmp_path / "bent")
    data = edited(tmp_path / "bent", tmp_path / "data", lambda meta, _: meta.update(k1=lens[0]))
    config = ns_train(method, SHORT[method], data=data).with_name("config.yml")
    in_process("ns-render", "dataset", "--load-config", config, "--output-path", tmp_path, "--image-format", "png")
    drawn, taken = (np.stack([*map(Image.open, sorted(tmp_path.glob(f"test/{kind}/*")))]) for kind in ("rgb", "gt-rgb"))
    score = np.mean(list(map(psnr, drawn, taken)))
    assert score == pytest.approx(evaluated(in_process, config, tmp_path)["psnr"], abs=0.05)
    assert score > 1 + np.mean([psnr(one, photo.pixels.numpy()) for one, photo in zip(drawn, bent[::8], strict=True)])


@pytest.mark.parametrize("method", SHORT)
@pytest.mark.parametrize("photos", [3, 9])
def test_a_few_photos_train_score_and_render(ns_train, in_process, capture, tmp_path, method, photos):
    write_folder(capture.subset(range(photos)), tmp_path / "few")
    flags = ["--pipeline.model.procedural-share", 0, "--pipeline.model.crop", 32] * (method == "quark-ldm")
    run = ns_train(method, 3 if flags else 120, *flags, data=tmp_path / "few").parent
    in_process("ns-render", "dataset", "--load-config", run / "config.yml", "--output-path", tmp_path / "r")
    assert read_history(run)[-1]["psnr"] > 17 and len(list(tmp_path.glob("r/test/**/*.jpg"))) == 4 * (1 + photos // 9)


def test_absurd_inputs_are_refused_under_a_cap_on_memory_and_time(capture_folder, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    def many_points(meta, folder):
        with (folder / "sparse_pc.ply").open("w") as file:
            file.write("ply\nformat binary_little_endian 1.0\nelement vertex 900000000\nproperty float x\nend_header\n")
            file.truncate(4 * 10**9)

    with (tmp_path / "many.splat").open("w") as file:
        file.truncate(32 * 200_000_000)
    absurd = {
        "200,000,000 Gaussians": ("export", tmp_path / "many.splat", tmp_path / "a.ply"),
        "900,000,000 points": ("render", edited(capture_folder, tmp_path / "points", many_points)),
    }
    for count, arguments in absurd.items():
        result = subprocess.run(
            commands.command_line("quark", *arguments), preexec_fn=cap, capture_output=True, text=True
        )
        assert (
            result.returncode == 1
            and f"{count}, and the limit is" in result.stderr
            and "Traceback" not in result.stderr
        )
