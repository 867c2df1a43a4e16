"""`quark export` and `quark report`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import open3d as o3d
import pytest
import torch
from scipy.spatial import KDTree

from gs_ns.editing.transform import translation
from gs_ns.formats import load_splats
from ns_common.image.metrics import psnr
from ns_common.procedural.courtyard import courtyard
from ns_common.procedural.folder import write_folder
from ns_common.procedural.tracer import trace
from ns_common.rendering import BLACK
from tests.support.full_disk import full_disk
from tests.support.node_tools import splat_transform


def scores(splats, capture, views=(0, 8, 16)):
    return np.mean(
        [psnr(splats.render(capture.cameras[v]).colour.clamp(0, 1), capture.photos[v].over(BLACK)) for v in views]
    )


def evaluated(in_process, config, folder):
    in_process("ns-eval", "--load-config", config, "--output-path", folder / "scores.json")
    return json.loads((folder / "scores.json").read_text())["results"]


@pytest.fixture
def ns_exported(in_process, runs):
    """The PLY that ns-export writes of the splat run. It is made once."""
    config = runs["quark-gs"]
    if not (path := config.parents[3] / "ns-export/splat.ply").exists():
        in_process("ns-export", "gaussian-splat", "--load-config", config, "--output-dir", path.parent)
    return path


def test_the_dataset_frame_is_the_captures_own_in_every_format(in_process, runs, capture, tmp_path):
    expected = evaluated(in_process, runs["quark-gs"], tmp_path)["psnr"]
    for suffix in ".ply", ".compressed.ply", ".spz", ".sog", ".glb":
        in_process("quark", "export", runs["quark-gs"].parent, tmp_path / f"a{suffix}", "--frame", "dataset")
        assert scores(load_splats(tmp_path / f"a{suffix}"), capture) == pytest.approx(expected, abs=0.5)
    assert not list(tmp_path.glob("*.offset.json"))


def test_map_coordinates_are_written_relative_to_an_offset(in_process, ns_train, capture, tmp_path, capsys):
    origin, means = np.array([512_345.678, 5_412_349.253, 321.5]), {}
    for name, shift in ("near", np.zeros(3)), ("far", origin):
        cameras = [replace(camera, pose=translation(shift) @ camera.pose) for camera in capture.cameras]
        write_folder(replace(capture, cameras=cameras), tmp_path / name)
        cloud = o3d.io.read_point_cloud(tmp_path / name / "sparse_pc.ply").translate(shift)
        o3d.io.write_point_cloud(tmp_path / name / "sparse_pc.ply", cloud)  # In 64 bits.
        run = ns_train("quark-gs", 1, name=name, data=tmp_path / name)
        in_process("quark", "export", run, tmp_path / f"{name}.ply", "--frame", "dataset")
        means[name] = load_splats(tmp_path / f"{name}.ply").gaussians.means.double().numpy()
    offset = json.loads((tmp_path / "far.ply.offset.json").read_text())["offset"]
    assert (
        np.all(np.mod(offset, 10) == 0)
        and "relative to ({:.0f}, {:.0f}, {:.0f})".format(*offset) in capsys.readouterr().out
    )
    # A step of Adam moves a Gaussian by under 0.001. In 32 bits, these coordinates have a step of 0.5.
    assert KDTree(means["far"] + offset).query(means["near"] + origin)[0].max() < 0.002
    ns_train("quark-gs", 0, "--pipeline.model.init-splats", tmp_path / "far.ply", name="again", data=tmp_path / "far")
    assert "which are in the capture's own coordinates" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("suffix", "x_goes_to", "y_goes_to", "up_goes_to"),
    [
        (".ply", (1, 0, 0), (0, 0, 1), (0, -1, 0)),
        (".compressed.ply", (1, 0, 0), (0, 0, 1), (0, -1, 0)),
        (".sog", (1, 0, 0), (0, 0, 1), (0, -1, 0)),
        (".splat", (1, 0, 0), (0, 0, 1), (0, -1, 0)),
        (".spz", (1, 0, 0), (0, 0, -1), (0, 1, 0)),
        (".glb", (-1, 0, 0), (0, 0, 1), (0, 1, 0)),
    ],
)
def test_a_scene_stands_upright_and_stays_so_when_converted(
    in_process, runs, ns_exported, tmp_path, suffix, x_goes_to, y_goes_to, up_goes_to
):
    """The known points are the run's Gaussians as ns-export writes them, in nerfstudio's frame, where z is up."""
    known = np.asarray(o3d.io.read_point_cloud(ns_exported).points)
    expected = known @ np.array([x_goes_to, y_goes_to, up_goes_to])
    in_process("quark", "export", runs["quark-gs"], tmp_path / f"first{suffix}")
    in_process("quark", "export", tmp_path / f"first{suffix}", tmp_path / "between.glb")
    in_process("quark", "export", tmp_path / "between.glb", tmp_path / f"second{suffix}")
    in_process("quark", "export", ns_exported, tmp_path / f"third{suffix}")
    for name in "first", "second", "third":
        errors = KDTree(load_splats(tmp_path / f"{name}{suffix}").gaussians.means).query(expected)[0]
        assert np.quantile(errors / (1 + np.linalg.norm(known, axis=1)), 0.99) < 0.002
    if suffix == ".glb":
        splat_transform(tmp_path / "second.glb", tmp_path / "theirs.ply")
        in_process("quark", "export", tmp_path / "second.glb", tmp_path / "ours.ply")
        torch.testing.assert_close(*(load_splats(tmp_path / name).gaussians.sh for name in ("theirs.ply", "ours.ply")))


def test_a_capture_and_a_quark_run_bake_into_splats(in_process, runs, split, tmp_path):
    write_folder(split[0], tmp_path / "scene")
    in_process("quark", "export", tmp_path / "scene", tmp_path / "a.ply", "--frame", "dataset", "--polish-steps", 200)
    in_process("quark", "export", runs["quark-ldm"], tmp_path / "b.ply", "--frame", "dataset", "--polish-steps", 0)
    polished, raw = (
        psnr(load_splats(tmp_path / name).render(split[1]).colour, split[2].over(BLACK)) for name in ("a.ply", "b.ply")
    )
    assert polished > 28 and raw > 20


@pytest.mark.parametrize("kind", ["points", "mesh"])
def test_fused_geometry_lies_on_the_true_surfaces(in_process, config, capture, tmp_path, kind):
    in_process("quark", "export", config, tmp_path / "a.ply", "--as", kind, "--frame", "dataset", "--detail", 64)
    mesh, solids = o3d.io.read_triangle_mesh(tmp_path / "a.ply"), courtyard(np.random.default_rng(0))
    cameras = [camera.scaled(2) for camera in capture.cameras[::4]]
    true = np.concatenate(
        [(c.centre + c.rays(c.pixel_centres()) * trace(solids, c)[1][..., None]).reshape(-1, 3) for c in cameras]
    )
    assert len(mesh.vertices) > 2000 and (len(mesh.triangles) > 2000) == (kind == "mesh") and mesh.has_vertex_colors()
    distances, nearest = KDTree(true).query(mesh.vertices)
    colours = np.concatenate([trace(solids, camera)[0].reshape(-1, 3) for camera in cameras]) / 255
    assert np.median(distances) < 0.1 and np.median(np.abs(colours[nearest] - mesh.vertex_colors)) < 0.08


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("quark-gs", ["a.spz"]),
        ("quark-gs", ["a.obj", "--as", "mesh", "--detail", 32]),
        ("quark-ldm", ["a.safetensors"]),
    ],
)
def test_an_export_to_a_full_disk_fails_and_leaves_the_old_file(
    in_process, runs, tmp_path, monkeypatch, capsys, method, arguments
):
    monkeypatch.chdir(tmp_path)
    in_process("quark", "export", runs[method], *arguments)
    old = (path := tmp_path / arguments[0]).read_bytes()
    with pytest.raises(SystemExit, match=f"Cannot write {path.name}"), full_disk(len(old) // 2):
        in_process("quark", "export", runs[method], *arguments)
    assert path.read_bytes() == old and list(tmp_path.iterdir()) == [path]
    assert capsys.readouterr().out.count("Wrote") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("RUN", "a.xyz"), "not named as a splat file"),
        (("RUN", "a.spz", "--as", "mesh"), "must end in"),
        (("nowhere", "a.ply"), "no run, capture or splat file"),
        (("POINTS", "a.spz"), "not splats"),
        (("POINTS", "POINTS"), "is the source"),
        (("POINTS", "a.ply", "--as", "mesh"), "no cameras"),
    ],
)
def test_bad_exports_are_refused(in_process, runs, capture_folder, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    named = {"RUN": runs["quark-gs"], "POINTS": capture_folder / "sparse_pc.ply"}
    with pytest.raises(SystemExit, match=message):
        in_process("quark", "export", *(named.get(word, word) for word in arguments))
    assert not list(tmp_path.iterdir())


def test_a_report_stands_alone_and_keeps_names_as_text(in_process, runs, browser, tmp_path):
    name = "<img src=x onerror=alert(1)> $\\frac{ & {{ 7*7 }}"
    moved = shutil.copytree(runs["quark-gs"].parent, tmp_path / name)
    in_process("quark", "report", moved, runs["quark-ldm"].parent, "--output", tmp_path / "r.html")
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "r.html").as_uri())
    page.screenshot(path=tmp_path / "report.png")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth > 50)") == [True] * (3 + 3 * 5)
    first, second = (row.split("\t") for row in page.locator("#runs tr").all_inner_texts()[1:])
    assert (
        first[0].strip() == f"quark-gs {name}"
        and first[1].strip() == "café scene"
        and second[0].startswith("quark-ldm")
    )
    assert float(first[5]) == pytest.approx(evaluated(in_process, runs["quark-gs"], tmp_path)["psnr"], abs=0.006)
    assert page.locator("h3").all_inner_texts() == ["0000.png", "0008.png", "0016.png"]
