import json
import math
import shutil
import signal

import pytest
import torch
import yaml
from nerfstudio.utils import writer

from gs_ns import budget
from ns_common.training.checkpoint import list_checkpoints
from ns_common.training.history import read_history
from quark_ns.cuda.build import library


def state(folder):
    (path,) = folder.iterdir()
    return torch.load(path, weights_only=True)["pipeline"]["state"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_load_dir_goes_on_learning(ns_train, config):
    method, earlier = config.parents[1].name, config.with_name("nerfstudio_models")
    untouched, before = contents(config.parent), state(earlier)
    flags = ["--pipeline.model.sh-degree-interval", 200] if method == "quark-gs" else []
    after = state(ns_train(method, before["steps_done"] + 10, "--load-dir", earlier, *flags))
    part, name = ("gaussians", "sh") if method == "quark-gs" else ("learner", "blending.head.weight")
    assert after["steps_done"] == before["steps_done"] + 10
    assert 0 < (after[part][name] - before[part][name]).abs().max() < 0.2
    assert contents(config.parent) == untouched


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_same_command_finishes_the_run(start, ns_train, capture_folder, tmp_path, number):
    place = "--output-dir", tmp_path / "out", "--experiment-name", "x", "--timestamp", "run"
    process, _ = start(
        "ns-train", "quark-gs", "--data", capture_folder, *place, "--max-num-iterations", 650, ready="100 ("
    )
    process.send_signal(number)
    assert "Stopped after" in process.communicate()[0] and process.returncode == 128 + number
    folder = tmp_path / "out/x/quark-gs/run/nerfstudio_models"
    assert 100 <= state(folder)["steps_done"] < 650
    resumed, straight = (
        state(ns_train("quark-gs", 650, "--load-dir", folder if number == signal.SIGINT else folder.parent)),
        state(ns_train("quark-gs", 650, name="b")),
    )
    assert [row["step"] for row in read_history(folder.parent)] == [*range(20, 650, 20), 650]
    torch.testing.assert_close(resumed, straight, atol=0, rtol=0)


@pytest.mark.parametrize("method", ["quark-ldm-paper", "quark-ldm-paper-plus"])
def test_the_papers_networks_train_and_render(ns_train, in_process, tmp_path, method):
    folder = ns_train(method, 2, "--pipeline.model.crop", 32, "--pipeline.model.batch", 2)
    assert state(folder)["steps_done"] == 2 and state(folder)["preset"].endswith("without the matching prior")
    in_process("ns-render", "dataset", "--load-config", folder.with_name("config.yml"), "--output-path", tmp_path / "r")
    assert len(list((tmp_path / "r/test/rgb").iterdir())) == 3


def test_a_named_parser_gives_its_points(ns_train, capture):
    assert len(state(ns_train("quark-gs", 0, "nerfstudio-data"))["gaussians"]["means"]) == len(capture.points)


@pytest.mark.parametrize("parser", [["blender-data"], ["instant-ngp-data", "--eval-mode", "interval"]])
def test_nerfstudios_other_parsers_can_be_named(ns_train, capture_folder, tmp_path, parser):
    data = shutil.copytree(capture_folder, tmp_path / "copy")
    meta = json.loads((data / "transforms.json").read_text())
    meta |= {key: meta["frames"][0][key] for key in ("fl_x", "fl_y", "cx", "cy", "w", "h")}
    (data / "transforms.json").write_text(json.dumps(meta))
    meta["camera_angle_x"] = 2 * math.atan(meta["w"] / 2 / meta["fl_x"])
    frames = [frame | {"file_path": frame["file_path"].removesuffix(".png")} for frame in meta["frames"]]
    for split, own in ("train", frames[::2]), ("val", frames[1::2]), ("test", frames[1::2]):
        (data / f"transforms_{split}.json").write_text(json.dumps(meta | {"frames": own}))
    run = ns_train("quark-gs", 150, "--pipeline.model.num-random", 3000, *parser, data=data).parent
    assert read_history(run)[-1]["psnr"] > 19
    if parser[1:]:
        with pytest.raises(SystemExit, match="a split of one photo"):
            ns_train("quark-gs", 1, parser[0], data=data, name="one")


def test_tensorboard_gets_held_out_scores(ns_train):
    folder = ns_train(
        "quark-gs-fast",
        5,
        "--pipeline.model.color-corrected-metrics",
        True,
        "--vis",
        "tensorboard",
        "--steps-per-eval-image",
        2,
        "--steps-per-eval-all-images",
        4,
    )
    writer.EVENT_WRITERS[0].tb_writer.flush()
    events = next(folder.parent.glob("events.*")).read_bytes()
    assert b"Eval Images Metrics/psnr" in events and b"(all images)/lpips" in events and b"gaussian_count" in events
    assert b"Eval Images Metrics/cc_psnr" in events and b"Eval Images/img" in events


def test_a_fast_run_chooses_its_length_and_records_it(in_process, capture_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "FAST_STEPS", 1)
    flags = "--output-dir", tmp_path, "--vis", "none", "--pipeline.model.max-gaussians", 16_000
    in_process("ns-train", "quark-gs-fast", "--data", capture_folder, *flags)
    (path,) = tmp_path.glob("*/*/*/config.yml")
    assert yaml.load(path.read_text(), yaml.Loader).max_num_iterations == 100
    assert state(path.with_name("nerfstudio_models"))["steps_done"] == 100


def test_only_splats_choose_a_length(ns_train):
    with pytest.raises(SystemExit, match="needs a number for max-num-iterations"):
        ns_train("quark-ldm", None)


def test_paths_are_saved_absolute(in_process, capture_folder, tmp_path, monkeypatch):
    shutil.copytree(capture_folder, tmp_path / "here")
    monkeypatch.chdir(tmp_path)
    in_process("ns-train", "quark-gs", "--data", "here", "--max-num-iterations", 1, "--vis", "none")
    (path,) = tmp_path.glob("outputs/here/quark-gs/*/config.yml")
    monkeypatch.chdir("/")
    saved = yaml.load(path.read_text(), yaml.Loader)
    assert list_checkpoints(saved.get_checkpoint_dir()) and saved.pipeline.datamanager.data == tmp_path / "here"


def truncate(path):
    path.write_bytes(path.read_bytes()[:200])


@pytest.mark.parametrize("method", ["quark-gs", "quark-ldm"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda folder: (folder / "transforms.json").unlink(), "has no transforms.json"),
        (lambda folder: truncate(folder / "transforms.json"), r"transforms\.json is not valid JSON"),
        (lambda folder: (folder / "transforms.json").write_text('{"frames": []}'), "no usable photo"),
        (lambda folder: shutil.rmtree(folder / "images"), "no usable photo"),
        (lambda folder: truncate(folder / "images/0005.png"), r"Cannot read .*0005\.png"),
        (lambda folder: truncate(folder / "sparse_pc.ply"), r"sparse_pc\.ply"),
    ],
)
def test_a_broken_capture_gets_one_message_and_no_run(ns_train, capture_folder, tmp_path, method, damage, message):
    damage(shutil.copytree(capture_folder, tmp_path / "broken"))
    with pytest.raises(SystemExit, match=message):
        ns_train(method, 1, data=tmp_path / "broken")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--pipeline.model.sh-degree", 4), "sh-degree must be from 0 to 3"),
        (("--machine.num-devices", 2), "torchrun"),
        (("--load-dir", "nowhere"), "no checkpoint in nowhere"),
        (("--load-checkpoint", __file__), "not a quark-ns checkpoint"),
    ],
)
def test_bad_flags_are_refused(ns_train, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        ns_train("quark-gs", 1, *flags)
    assert not (tmp_path / "out").exists()


def test_an_earlier_run_is_never_overwritten(ns_train):
    folder = ns_train("quark-gs", 3)
    before = contents(folder.parent)
    with pytest.raises(SystemExit, match="already holds a run"):
        ns_train("quark-gs", 1)
    with pytest.raises(SystemExit, match="for quark-gs, not for quark-ldm"):
        ns_train("quark-ldm", 9, "--load-dir", folder)
    assert contents(folder.parent) == before


def test_a_missing_compiler_is_named(ns_train, tmp_path, monkeypatch):
    library.cache_clear()
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(SystemExit, match=r"No C\+\+ compiler"):
        ns_train("quark-ldm", 1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("method", ["quark-gs", "quark-ldm"])
def test_a_gpu_without_nvcc_is_named(ns_train, tmp_path, monkeypatch, method):
    which = shutil.which
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "nvcc" else which(name))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(SystemExit, match="no nvcc"):
        ns_train(method, 1)
    assert not (tmp_path / "out").exists()
