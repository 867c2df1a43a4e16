"""Runs that are moved, stored for long, or meet a full disk."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from gs_ns.formats import load_splats
from ns_common.errors import reported
from ns_common.host.trainer import EngineTrainer
from ns_common.procedural.folder import write_folder
from ns_common.training import checkpoint
from quark_cli.runs import Run
from tests.commands.test_export import evaluated
from tests.support import captures
from tests.support.commands import read_split
from tests.support.full_disk import full_disk
from tests.support.kills import kill_and_resume


def stored_run(version, method, folder):
    """Unpacks a run, and the capture that the runs of every version share.

    Never remake these runs. Most of the Quark ones' weights are zero, so that they compress.
    """
    for number in sorted({1, version}):
        shutil.rmtree(folder / method, ignore_errors=True)
        shutil.unpack_archive(Path(__file__).with_name(f"format-{number}.tar.xz"), folder)
    run, data = folder / method, folder / "capture"
    edit(run / "config.yml", "run_folder", run)
    edit(run / "config.yml", "data", data)
    return run, data


def edit(config, key, value):
    line = rf"^({key}: (.*\[)?).*?(\]?)$"
    text, count = re.subn(
        line, lambda match: match[1] + json.dumps(str(value)) + match[3], config.read_text(), flags=re.M
    )
    assert count == 1
    config.write_text(text)


def test_a_moved_run_names_the_lines_to_change_and_quark_needs_none(in_process, ns_train, capture_folder, tmp_path):
    data = shutil.copytree(capture_folder, tmp_path / "scene")
    splats, quark = (
        ns_train(method, 2, data=data).parent.rename(tmp_path / method) for method in ("quark-gs", "quark-ldm")
    )
    data = data.rename(tmp_path / "elsewhere")
    in_process("quark", "export", splats, tmp_path / "a.ply")
    with pytest.raises(SystemExit, match="Name its place with --data"):
        in_process("quark", "report", quark, "--output", tmp_path / "r.html")
    in_process("quark", "report", quark, splats, "--output", tmp_path / "r.html", "--data", data, "--no-lpips")
    for key, value in ("run_folder", splats), ("data", data):
        with pytest.raises(SystemExit, match=f"line that starts with `{key}:`"):
            evaluated(in_process, splats / "config.yml", tmp_path)
        edit(splats / "config.yml", key, value)
    assert evaluated(in_process, splats / "config.yml", tmp_path)["psnr"] > 10


@pytest.mark.parametrize(
    ("version", "method", "steps", "psnr"),
    [
        (1, "quark-gs-fast", 60, 19.98),
        (1, "quark-ldm", 0, 24.26),
        (2, "quark-gs-fast", 60, 20.35),
        (2, "quark-ldm", 0, 24.26),
    ],
)
def test_a_stored_run_opens_and_goes_on(in_process, ns_train, tmp_path, version, method, steps, psnr):
    run, data = stored_run(version, method, tmp_path)
    assert evaluated(in_process, run / "config.yml", tmp_path)["psnr"] == pytest.approx(psnr, abs=0.1)
    in_process("quark", "export", run, tmp_path / "a.ply", "--polish-steps", 0)
    assert len(load_splats(tmp_path / "a.ply")) > 200
    flags = ["--pipeline.model.procedural-share", 0] * (method == "quark-ldm")
    resumed = ns_train(method, steps + 2, "--load-dir", run, *flags, data=data)
    assert evaluated(in_process, resumed.with_name("config.yml"), tmp_path)["psnr"] == pytest.approx(psnr, abs=1.5)


def test_a_run_of_format_1_reads_its_capture_as_it_did_and_keeps_its_frame(in_process, ns_train, tmp_path):
    run, data = stored_run(1, "quark-gs-fast", tmp_path)
    names = sorted(path.name for path in (data / "images").iterdir())
    (data / "masks").mkdir()
    Image.new("L", Image.open(data / "images" / names[1]).size).save(data / "masks" / names[1])
    for folder in run, ns_train("quark-gs-fast", 61, "--load-dir", run, data=data):
        assert Run.open(folder).pipeline(None).datamanager.train_dataset.capture.photos[0].mask is None

    fewer = shutil.copytree(data, tmp_path / "fewer")
    captures.edit(fewer, lambda meta: meta.update(frames=meta["frames"][:3]))
    for name, flags in ("own", ()), ("other", ("--data", fewer)):
        output = "--output-path", tmp_path / name, "--image-format", "png", "--rendered-output-names", "rgb"
        in_process("ns-render", "dataset", "--load-config", run / "config.yml", *output, *flags)
    own, other = (np.asarray(Image.open(min((tmp_path / name).rglob("*.png"))), int) for name in ("own", "other"))
    assert np.abs(own - other).max() <= 1
    with pytest.raises(SystemExit, match="of another capture"):
        ns_train("quark-gs-fast", 61, "--load-dir", run, data=fewer, name="refused")


def test_a_strangers_config_runs_no_code_in_quark_commands(in_process, runs, tmp_path):
    run = shutil.copytree(runs["quark-ldm"].parent, tmp_path / "run")
    (run / "config.yml").write_text(f"!!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    with pytest.raises(SystemExit, match=r"not the config\.yml"):
        in_process("quark", "export", run, tmp_path / "a.ply")
    assert not (tmp_path / "ran").exists()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def rewritten(path, **tensors):
    stored = torch.load(path, weights_only=True)
    stored["pipeline"]["state"]["gaussians"] |= tensors
    torch.save(stored, path)


@pytest.mark.parametrize("command", ["ns-eval", "ns-train", "quark"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-5000]), "is truncated"),
        (lambda path: path.write_text("<html>"), "is not a quark-ns checkpoint"),
        (lambda path: torch.save({"pipeline": Trap(path.with_name("ran"))}, path), "is not a quark-ns checkpoint"),
        (lambda path: rewritten(path, means=torch.zeros(1, 3).expand(10**11, 3)), "absurd size"),
        (lambda path: rewritten(path, quats=torch.zeros(2, 4)), "is damaged"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_every_command(in_process, ns_train, runs, tmp_path, command, damage, message):
    run = shutil.copytree(runs["quark-gs"].parent, tmp_path / "run")
    edit(run / "config.yml", "run_folder", run)
    damage(checkpoint.find(run))
    with pytest.raises(SystemExit, match=message):
        if command == "ns-eval":
            evaluated(in_process, run / "config.yml", tmp_path)
        elif command == "ns-train":
            ns_train("quark-gs", 999, "--load-dir", run)
        else:
            in_process("quark", "export", run, tmp_path / "a.ply")
    assert not list(run.rglob("ran"))


def test_stray_files_beside_a_checkpoint_are_ignored(in_process, runs, tmp_path):
    run = shutil.copytree(runs["quark-gs"].parent, tmp_path / "run")
    edit(run / "config.yml", "run_folder", run)
    for name in ".DS_Store", "step-000000699 (copy).ckpt":
        (run / "nerfstudio_models" / name).touch()
    assert evaluated(in_process, run / "config.yml", tmp_path)["psnr"] > 20


def test_a_run_that_is_killed_as_it_saves_resumes_to_the_same_gaussians(capture_folder):
    assert kill_and_resume(capture_folder, count=2, steps=300).tensors_that_differ == 0


def test_a_resume_on_another_capture_is_refused(ns_train, config, capture, tmp_path):
    write_folder(capture.subset(range(12)), tmp_path / "other")
    with pytest.raises(SystemExit, match="of another capture"):
        ns_train(config.parents[1].name, 999, "--load-dir", config.parent, data=tmp_path / "other")


def test_a_disk_that_fills_during_a_save_leaves_the_last_checkpoint(ns_train):
    folder = ns_train("quark-gs", 2)
    with pytest.raises(SystemExit, match="Earlier checkpoints are unharmed"), full_disk(200_000):
        ns_train("quark-gs", 4, "--load-dir", folder)
    assert checkpoint.read(checkpoint.find(folder), "quark-gs")["steps_done"] == 2
    assert not list(folder.parent.glob(".partial*"))


@pytest.mark.parametrize(("method", "steps", "part"), [("quark-gs-fast", 40, "gaussians"), ("quark-ldm", 4, "learner")])
def test_drawing_during_training_changes_nothing(ns_train, monkeypatch, method, steps, part):
    def result(name):
        flags = ["--pipeline.model.procedural-share", 0, "--pipeline.model.crop", 32] * (method == "quark-ldm")
        return checkpoint.load(checkpoint.find(ns_train(method, steps, *flags, name=name))).state[part]

    def draw(trainer, step):
        trainer.pipeline.model.set_background(torch.rand(3))
        trainer.pipeline.model.get_outputs_for_camera(trainer.pipeline.datamanager.eval_dataset.cameras[step % 3])

    undisturbed = result("a")
    monkeypatch.setattr(EngineTrainer, "_update_viewer_state", draw)
    torch.testing.assert_close(result("b"), undisturbed, atol=0, rtol=0)


def test_depth_images_arrive_in_the_frame_of_the_poses(capture, tmp_path):
    write_folder(capture, tmp_path)
    meta = json.loads((tmp_path / "transforms.json").read_text())
    Image.fromarray(np.full((20, 28), 2500, np.uint16)).save(tmp_path / "1.png")
    np.save(tmp_path / "2.npy", np.array([[2500.0] * 7, *[[np.nan] * 7] * 4]))
    meta["frames"][1]["depth_file_path"], meta["frames"][2]["depth_file_path"] = "1.png", ".\\2.npy"
    (tmp_path / "transforms.json").write_text(json.dumps(meta))
    read = read_split(tmp_path)[0]
    scale = np.linalg.norm(read.cameras[0].centre - read.cameras[5].centre) / np.linalg.norm(
        capture.cameras[1].centre - capture.cameras[6].centre
    )
    assert read.depths[0].unique().tolist() == pytest.approx([2.5 * scale], rel=1e-4) and read.depths[2] is None
    assert read.depths[1].unique().tolist() == pytest.approx([0, 2.5 * scale], rel=1e-4)


def test_a_report_weights_and_a_saved_capture_survive_a_disk_that_fills(in_process, runs, capture, tmp_path):
    writers = {
        "r.html": lambda path: in_process("quark", "report", runs["quark-gs"], "--output", path, "--no-lpips"),
        "w.safetensors": lambda path: in_process("quark", "export", runs["quark-ldm"], path),
        "saved": reported()(capture.save),
    }
    for name, write in writers.items():
        (tmp_path / name).write_text("as it was")
        with pytest.raises(SystemExit, match=f"Cannot write .*{name}"), full_disk(20_000):
            write(tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(writers, "as it was")
