"""Quark on captures that it has not trained on: `quark render`, `quark export`, and training across captures."""

import json
import shutil
import sys

import imageio.v3 as iio
import imageio_ffmpeg
import numpy as np
import pytest
import torch

from ns_common.host.datamanager import CaptureDataManagerConfig
from ns_common.image.metrics import psnr
from ns_common.procedural.folder import write_folder
from ns_common.rendering import BLACK
from quark_ns.data import datasets
from quark_ns.network.presets import PRESETS
from quark_ns.network.quark import Quark
from quark_ns.weights import SHIPPED, load_weights, save_weights
from tests.support.commands import run
from tests.support.full_disk import full_disk


def same(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


def path_through(folder, file, indices):
    """Saves a camera path, as the viewer would, through some held-out photos, and returns those photos."""
    dataset = CaptureDataManagerConfig(data=folder).setup().eval_dataset
    frames = []
    for index in indices:
        camera = dataset.capture.cameras[index]
        pose = [*dataset.cameras.camera_to_worlds[index].flatten().tolist(), 0, 0, 0, 1]
        fov = np.degrees(2 * np.arctan(camera.height / 2 / camera.fy))
        frames.append(
            {"camera_to_world": pose, "fov": fov} | ({} if camera.time is None else {"render_time": camera.time})
        )
    file.write_text(json.dumps({"render_width": 112, "render_height": 80, "seconds": 1, "camera_path": frames}))
    return [dataset.capture.photos[index].over(BLACK) for index in indices]


def read(path):
    return torch.from_numpy(iio.imread(path)).permute(2, 0, 1) / 255


@pytest.mark.parametrize("moving", [False, True])
def test_render_follows_a_camera_path(in_process, capture, film, tmp_path, moving):
    write_folder(film if moving else capture, tmp_path / "scene")
    photos, before = (
        path_through(tmp_path / "scene", tmp_path / "path.json", [1, 0]),
        sorted(tmp_path.rglob("scene/**/*")),
    )
    in_process(
        "quark", "render", tmp_path / "scene", "--camera-path", tmp_path / "path.json", "--output", tmp_path / "out"
    )
    frames = sorted((tmp_path / "out").iterdir())
    assert [frame.name for frame in frames] == ["00000.png", "00001.png"]
    assert all(psnr(read(frame), photo) > 33 for frame, photo in zip(frames, photos, strict=True))
    assert sorted(tmp_path.rglob("scene/**/*")) == before


def test_render_writes_a_smooth_tour(in_process, capture, capture_folder, tmp_path):
    video = tmp_path / "-my tour's.mp4"
    in_process("quark", "render", capture_folder, "--output", video, "--frames", 20, "--max-photo-side", 111)
    meta, *frames = imageio_ffmpeg.read_frames(str(video))
    frames = np.stack([np.frombuffer(frame, np.uint8) for frame in frames]).astype(float)
    changes = np.abs(np.diff(frames, axis=0)).mean(1)
    assert meta["size"] == (110, 78) and len(frames) == 20 and changes.min() > 2 and changes.max() < 2 * changes.min()
    assert abs(frames.mean() - capture.photos[8].pixels.float().mean()) < 10 and list(tmp_path.iterdir()) == [video]


@pytest.mark.parametrize("name", ["tour.mp4", "frames"])
def test_render_on_a_full_disk_fails_in_one_line_and_changes_nothing(in_process, capture_folder, tmp_path, name):
    def render(output):
        in_process("quark", "render", capture_folder, "--frames", 2, "--output", tmp_path / output)

    render("tour.mp4")
    good = (tmp_path / "tour.mp4").read_bytes()
    with (
        full_disk(len(good) - 100),
        pytest.raises(SystemExit, match=f"^Error: Cannot write .*{name}: File too large.$"),
    ):
        render(name)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [good]


def test_render_needs_no_nerfstudio(capture_folder, tmp_path):
    script = "import sys; sys.modules['nerfstudio'] = None; from quark_cli.main import main; main()"
    run(sys.executable, "-c", script, "render", capture_folder, "--frames", 1, "--output", tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["00000.png"]


def test_a_new_run_starts_from_the_weights_that_it_is_given(ns_train, in_process, runs, capture_folder, tmp_path):
    def exported(folder):
        in_process("quark", "export", folder, tmp_path / "w.safetensors")
        return load_weights(tmp_path / "w.safetensors")

    assert same(exported(ns_train("quark-ldm", 0, name="shipped").parent), load_weights())
    other = exported(
        shutil.move(ns_train("quark-ldm", 0, "--pipeline.model.weights", "none").parent, tmp_path / "moved")
    )
    assert not same(other, load_weights())
    given = shutil.move(tmp_path / "w.safetensors", tmp_path / "given.safetensors")
    assert same(exported(ns_train("quark-ldm", 0, "--pipeline.model.weights", given).with_name("config.yml")), other)

    for name, weights in ("a", given), ("b", SHIPPED):
        in_process("quark", "render", capture_folder, "--frames", 1, "--weights", weights, "--output", tmp_path / name)
    assert 20 < psnr(read(tmp_path / "a/00000.png"), read(tmp_path / "b/00000.png")) < 50
    with pytest.raises(SystemExit, match="for quark-gs, not for quark-ldm"):
        exported(runs["quark-gs"])


def test_weights_for_another_network_or_cut_short_are_refused(ns_train, in_process, capture_folder, tmp_path):
    save_weights(Quark(PRESETS["paper"]), tmp_path / "paper.safetensors")
    with pytest.raises(SystemExit, match="for another network: paper"):
        ns_train("quark-ldm", 1, "--pipeline.model.weights", tmp_path / "paper.safetensors")
    assert not (tmp_path / "out").exists()
    (tmp_path / "cut").write_bytes(SHIPPED.read_bytes()[:100_000])
    for command in "view", "render":
        with pytest.raises(SystemExit, match="cut is truncated"):
            in_process("quark", command, capture_folder, "--weights", tmp_path / "cut")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--output", "a.png"), "must be a folder"),
        (("--output", "."), "not an empty folder"),
        (("--frames", 0), "from 1 to"),
        (("--camera-path", "notes.txt"), "not a camera path"),
        (("--camera-path", "empty.json"), "no frames"),
        (("--camera-path", "none.json"), "Cannot read none.json"),
    ],
)
def test_render_refuses_bad_flags(in_process, capture_folder, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("{}")
    (tmp_path / "empty.json").write_text('{"render_width": 8, "render_height": 8, "camera_path": []}')
    with pytest.raises(SystemExit, match=message):
        in_process("quark", "render", capture_folder, *flags)


def test_training_across_captures_scores_whole_captures_that_it_never_reads(
    ns_train, in_process, capture, tmp_path, monkeypatch
):
    root, trained_on, visit = tmp_path / "root", set(), datasets.neighbourhood
    for index, name in enumerate(["1K/a", "1K/b", "2K/c", "2K/d"]):
        write_folder(capture.subset(range(index, index + 9)), root / name)
    monkeypatch.setattr(datasets, "neighbourhood", lambda one, *rest: trained_on.add(one.names[0]) or visit(one, *rest))

    flags = "--pipeline.datamanager.held-out-captures", "1K/b", "2K/d", "--pipeline.datamanager.photo-memory", 1e-4
    config = ns_train("quark-ldm", 10, *flags, "--pipeline.model.crop", 32, data=root).with_name("config.yml")
    assert trained_on == {"0001.png", "0003.png"}
    in_process(
        "ns-eval", "--load-config", config, "--output-path", tmp_path / "s.json", "--render-output-path", tmp_path / "r"
    )
    pairs = [read(path).chunk(2, 2) for path in sorted((tmp_path / "r").iterdir())]
    for (photo, drawn), view in zip(pairs, [1, 9, 3, 11], strict=True):
        assert psnr(photo, capture.photos[view].over(BLACK)) > 60 and 20 < psnr(drawn, photo) < 45
    expected = np.mean([psnr(*pair) for pair in pairs])
    assert json.loads((tmp_path / "s.json").read_text())["results"]["psnr"] == pytest.approx(expected, abs=0.05)
    with pytest.raises(SystemExit, match="several captures"):
        ns_train("quark-gs", 1, data=root)
    with pytest.raises(SystemExit, match="holds 4 captures"):
        in_process("quark", "view", root)
