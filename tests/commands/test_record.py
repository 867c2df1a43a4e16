"""A run means the same for ever: its settings, split and frame are its own, whatever happens to the capture."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from PIL import Image

from ns_common.procedural.folder import write_folder
from ns_common.training import checkpoint
from ns_common.training.history import read_history
from quark_cli.runs import Run
from tests.support.captures import edit


@pytest.fixture
def data(capture_folder, tmp_path):
    return shutil.copytree(capture_folder, tmp_path / "scene")


@pytest.fixture
def psnr(in_process, tmp_path, monkeypatch):
    """`ns-eval`'s, for a folder of checkpoints. LPIPS would only take time."""
    monkeypatch.setattr("ns_common.image.evaluation.load_lpips", lambda _: None)

    def evaluate(folder):
        in_process("ns-eval", "--load-config", folder.with_name("config.yml"), "--output-path", tmp_path / "s.json")
        return json.loads((tmp_path / "s.json").read_text())["results"]["psnr"]

    return evaluate


@pytest.fixture
def resume(in_process, tmp_path):
    """Resumes with no flag but those given, and returns the new run."""

    def train(method, *flags, name="resumed"):
        place = "--output-dir", tmp_path / "out", "--timestamp", name, "--vis", "none"
        in_process("ns-train", method, *place, *flags)
        return Run.open(next((tmp_path / "out").glob(f"*/{method}/{name}")))

    return train


def add_a_distant_photo(data):
    """It comes first by name, so a fresh split would shift, and it is far away, so a fresh frame would too."""
    shutil.copy(data / "images/0001.png", data / "images/000.png")

    def add(meta):
        pose = np.array(meta["frames"][1]["transform_matrix"])
        pose[:3, 3] += 5
        meta["frames"].append(meta["frames"][1] | {"file_path": "images/000.png", "transform_matrix": pose.tolist()})

    edit(data, add)


@pytest.mark.parametrize(("method", "steps"), [("quark-gs", 30), ("quark-ldm", 0)])
def test_an_added_photo_and_other_points_change_no_score(ns_train, psnr, data, capsys, method, steps):
    folder = ns_train(method, steps, data=data)
    before = psnr(folder)
    add_a_distant_photo(data)
    edit(data, lambda meta: meta.pop("ply_file_path"))
    assert psnr(folder) == before and "not part of this run" in capsys.readouterr().out


def test_a_named_dataparser_keeps_its_split_and_frame_too(ns_train, psnr, data):
    edit(data, lambda meta: meta.update(meta["frames"][0]))  # This parser takes one lens for all the photos.
    flags = "--pipeline.model.num-random", 500, "instant-ngp-data", "--eval-mode", "interval"
    folder = ns_train("quark-gs", 5, *flags, data=data)
    before = psnr(folder)
    edit(data, lambda meta: meta["frames"].insert(0, meta["frames"].pop()))
    add_a_distant_photo(data)
    assert psnr(folder) == before


def brighten(data):
    Image.open(data / "images/0003.png").point(lambda level: level + 1).save(data / "images/0003.png")


def move(meta):
    meta["frames"][3]["transform_matrix"][0][3] += 0.05


def add_a_mask(data):
    Image.new("L", (112, 80), 255).save(data / "mask.png")
    edit(data, lambda meta: meta["frames"][3].update(mask_path="mask.png"))


def test_a_capture_whose_photos_are_gone_or_changed_is_refused(ns_train, psnr, data, capture_folder):
    folder = ns_train("quark-gs", 1, data=data)
    for change, message in [
        (lambda: (data / "images/0003.png").unlink(), "are gone"),
        (lambda: edit(data, lambda meta: meta["frames"].pop(3)), "are no longer listed"),
        (lambda: brighten(data), "have changed"),
        (lambda: add_a_mask(data), "have changed"),
        (lambda: edit(data, move), "have another pose or lens"),
        (lambda: edit(data, lambda meta: meta["frames"][3].update(fl_x=90)), "have another pose or lens"),
        (lambda: edit(data, lambda meta: meta["frames"][3].update(k1=0.01)), "have another pose or lens"),
    ]:
        change()
        with pytest.raises(SystemExit, match=rf"1 of its 17 photos {message}.*images/0003\.png"):
            psnr(folder)
        shutil.copytree(capture_folder, data, dirs_exist_ok=True)


def test_a_capture_that_is_saved_again_or_completed_is_still_the_runs(ns_train, psnr, data, capture_folder):
    (data / "images/0004.png").unlink()
    folder = ns_train("quark-gs", 5, data=data)
    before = psnr(folder)
    shutil.copytree(capture_folder, data, dirs_exist_ok=True)
    meta = json.loads((data / "transforms.json").read_text(), parse_float=lambda text: round(float(text), 6))
    (data / "transforms.json").write_text(json.dumps(meta | {"frames": meta["frames"][::-1]}), "utf-8-sig")
    assert psnr(folder) == pytest.approx(before, abs=1e-3)
    assert len(Run.open(folder).pipeline(None).datamanager.train_dataset) == 13


def test_a_resumed_run_keeps_its_settings_and_is_the_run_that_never_stopped(ns_train, resume, data, capsys):
    flags = (
        *("--pipeline.model.learning-rates.scales", 0.02, "--pipeline.model.sh-degree-interval", 3),
        *("--machine.seed", 7, "--pipeline.datamanager.max-photo-side", 64),
        *("--steps-per-save", 4, "--save-only-latest-checkpoint", False),
        *("nerfstudio-data", "--eval-mode", "interval", "--eval-interval", 4),
    )
    folder = ns_train("quark-gs", 10, *flags, data=data)
    add_a_distant_photo(data)
    resumed = resume("quark-gs", "--load-dir", folder.parent, "--load-step", 4)
    torch.testing.assert_close(resumed.state["gaussians"], Run.open(folder).state["gaussians"], atol=0, rtol=0)
    assert resumed.config().pipeline.model.sh_degree_interval == 3 and "changes" not in capsys.readouterr().out


def test_a_flag_given_anew_wins_even_at_its_default_and_is_reported(ns_train, resume, tmp_path, capsys):
    folder = ns_train("quark-gs", 2, "--pipeline.model.ssim-lambda", 0.5, "--pipeline.model.sh-degree", 1)
    alone = shutil.copy(checkpoint.find(folder), tmp_path / "alone.ckpt")
    flags = "--load-checkpoint", alone, "--pipeline.model.ssim_lambda=0.2", "--max-num-iterations", 3
    model = resume("quark-gs", *flags).config().pipeline.model
    assert (model.ssim_lambda, model.sh_degree) == (0.2, 1)
    assert re.findall(r"of the run: (.*)\.", capsys.readouterr().out) == [
        "--max-num-iterations 3 (it was 2)",
        "--pipeline.model.ssim-lambda 0.2 (it was 0.5)",
    ]


def test_a_resumed_run_cannot_change_its_split(ns_train, resume):
    folder = ns_train("quark-gs", 1)
    with pytest.raises(SystemExit, match="keeps its split and its world transform"):
        resume("quark-gs", "--load-dir", folder, "nerfstudio-data", "--eval-mode", "all")


def test_splats_are_drawn_from_another_captures_cameras_in_their_own_frame(in_process, runs, capture, tmp_path):
    write_folder(capture.subset([8, 9, 10]), tmp_path / "few")
    flags = "--data", tmp_path / "few", "--output-path", tmp_path, "--image-format", "png"
    in_process("ns-render", "dataset", "--load-config", runs["quark-gs"], *flags)
    error = iio.imread(tmp_path / "test/rgb.png") / 255 - capture.photos[8].pixels.numpy() / 255
    assert -10 * np.log10(np.square(error).mean()) > 23


def test_a_run_across_captures_keeps_its_held_out_ones_and_its_report_scores_them_all(
    ns_train, psnr, in_process, capture, tmp_path
):
    root, dark = tmp_path / "root", [replace(photo, pixels=photo.pixels // 4) for photo in capture.photos]
    for name, one in ("b", capture), ("c", capture), ("d", replace(capture, photos=dark).subset(range(8))):
        write_folder(one, root / name)
    folder = ns_train("quark-ldm", 0, "--pipeline.datamanager.held-out-captures", "b", "d", data=root)
    before = psnr(folder)
    write_folder(capture.subset(range(4)), root / "b2")
    in_process("quark", "report", folder.parent, "--output", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert psnr(folder) == before and f"<td>{before:.2f}" in page
    assert re.findall("Held-out photos of (.*)</h2>", page) == ["b", "d"]
    shutil.rmtree(root / "d")
    with pytest.raises(SystemExit, match=r"held-out capture .*d is gone"):
        psnr(folder)


def test_a_run_across_captures_goes_on_as_a_fine_tuning_of_one(ns_train, resume, capture, capture_folder, tmp_path):
    for name in "ab":
        write_folder(capture.subset(range(9)), tmp_path / "root" / name)
    flags = "--pipeline.model.crop", 32, "--pipeline.model.procedural-share", 0
    folder = ns_train("quark-ldm", 1, *flags, data=tmp_path / "root")
    run = resume("quark-ldm", "--load-dir", folder, "--data", capture_folder, "--max-num-iterations", 2)
    assert run.config().pipeline.model.crop == 32 and run.state["steps_done"] == 2
    assert len(run.record.captures["."].arrangement.names) == 17 and not run.record.training_captures


def test_a_held_out_photo_that_is_masked_all_over_has_no_score(ns_train, psnr, data, capsys):
    (data / "masks").mkdir()
    Image.new("L", (112, 80)).save(data / "masks/0000.png")
    assert psnr(ns_train("quark-gs", 0, data=data)) < 20 and "Leaving out 1 of 3" in capsys.readouterr().out
    for name in "0008.png", "0016.png":
        shutil.copy(data / "masks/0000.png", data / "masks" / name)
    with pytest.raises(SystemExit, match="none can be scored"):
        psnr(ns_train("quark-gs", 1, data=data, name="none"))


def test_a_lone_checkpoint_opens_with_a_relative_path_to_a_capture_of_absolute_ones(
    ns_train, data, tmp_path, monkeypatch
):
    edit(data, lambda meta: [frame.update(file_path=str(data / frame["file_path"])) for frame in meta["frames"]])
    alone = shutil.copy(checkpoint.find(ns_train("quark-ldm", 0, data=data)), tmp_path / "alone.ckpt")
    monkeypatch.chdir(tmp_path)
    assert len(Run.open(alone).pipeline(Path(data.name)).datamanager.train_dataset) == 14


def test_a_line_of_the_history_that_a_full_disk_cut_short_is_dropped(ns_train, resume):
    history = ns_train("quark-gs", 2).with_name("history.jsonl")
    history.write_text('{"step": 1, "sec' + 2 * history.read_text())
    run = resume("quark-gs", "--load-dir", history.parent, "--max-num-iterations", 3)
    assert [row["step"] for row in read_history(run.folder)] == [2, 3]
