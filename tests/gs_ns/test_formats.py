"""Splat files, against PlayCanvas's splat-transform and Khronos's validator."""

import gzip
import json
import struct
import time
from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from numpy.lib.recfunctions import repack_fields
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from gs_ns.formats import FORMATS, load_splats, save_splats
from gs_ns.recipe import FAST_RECIPE
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.image.metrics import psnr
from tests.support.full_disk import full_disk
from tests.support.node_tools import gltf_errors, splat_transform
from tests.support.raster_reference import random_scene
from tests.support.splat_training import trained

LEAST_PSNR = {".ply": 90, ".glb": 70, ".compressed.ply": 38, ".spz": 33, ".sog": 35, ".splat": 40}
PLY_TO_GLTF = np.diag([-1.0, -1, 1, 1])
"""A rotation by 180° about z, which splat-transform applies to and from a .glb."""


@pytest.fixture(scope="module")
def splats(capture):
    return Splats(trained(capture, replace(FAST_RECIPE, max_gaussians=5000), 300).gaussians)


def assert_alike(read, splats, camera, suffix):
    expected = Splats(splats.gaussians.with_sh_degree(0)) if suffix == ".splat" else splats
    assert len(read) == len(splats) and read.gaussians.sh_degree == expected.gaussians.sh_degree
    assert psnr(read.render(camera).colour.clamp(0, 1), expected.render(camera).colour.clamp(0, 1)) > LEAST_PSNR[suffix]


@pytest.mark.parametrize("suffix", FORMATS)
def test_splat_transform_reads_what_we_write(splats, capture, tmp_path, suffix):
    save_splats(splats, path := tmp_path / f"scène 1{suffix}")
    splat_transform(path, tmp_path / "theirs.ply")
    theirs = load_splats(tmp_path / "theirs.ply")
    assert_alike(theirs.moved(PLY_TO_GLTF) if suffix == ".glb" else theirs, splats, capture.cameras[3], suffix)
    assert_alike(load_splats(path), splats, capture.cameras[3], suffix)
    assert suffix != ".glb" or gltf_errors(path) == []


@pytest.mark.parametrize("suffix", [".compressed.ply", ".spz", ".sog", ".glb"])
def test_we_read_what_splat_transform_writes(splats, capture, tmp_path, suffix):
    save_splats(splats, tmp_path / "ours.ply")
    splat_transform(tmp_path / "ours.ply", path := tmp_path / f"theirs{suffix}")
    splat_transform(path, tmp_path / "back.ply")
    ours, camera = load_splats(path), capture.cameras[3]
    ours = ours.moved(PLY_TO_GLTF) if suffix == ".glb" else ours
    assert psnr(ours.render(camera).colour, load_splats(tmp_path / "back.ply").render(camera).colour) > 45


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(("count", "degree"), [(1, 0), (257, 1), (40, 2)])
def test_any_count_and_degree_comes_back(tmp_path, suffix, count, degree):
    gaussians = random_scene(count, count, degree)[0]
    save_splats(Splats(gaussians), tmp_path / f"A{suffix.upper()}")
    read = load_splats(tmp_path / f"A{suffix.upper()}").gaussians
    assert read.sh_degree == degree * (suffix != ".splat")
    torch.testing.assert_close(read.means.sort(0)[0], gaussians.means.sort(0)[0], atol=0.01, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_moved_splats_look_the_same_to_a_camera_moved_alike(seed):
    (gaussians, camera), rng, matrix = random_scene(seed), np.random.default_rng(seed), np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.random(rng=rng).as_matrix() * 10 ** rng.uniform(-1, 2), rng.normal(size=3)
    pose = matrix @ camera.pose
    pose[:3, :3] /= np.linalg.norm(pose[:3, 0])
    splats = Splats(gaussians, near=0.3)
    assert psnr(splats.moved(matrix).render(replace(camera, pose=pose)).colour, splats.render(camera).colour) > 60


def test_a_ply_is_read_by_its_names_whatever_its_order_and_types(tmp_path):
    gaussians = random_scene(0, 30, 1)[0]
    save_splats(Splats(gaussians, antialiased=True), tmp_path / "clean.ply")
    rows = PlyData.read(tmp_path / "clean.ply")["vertex"].data
    names = sorted(rows.dtype.names)
    varied = repack_fields(rows[names]).astype([(name, "f8") for name in names])
    clean = load_splats(tmp_path / "clean.ply")
    for options in {"text": True}, {"byte_order": ">"}:
        PlyData([PlyElement.describe(varied, "vertex")], **options).write(tmp_path / "varied.ply")
        torch.testing.assert_close(list(load_splats(tmp_path / "varied.ply").gaussians), list(clean.gaussians))
    assert clean.antialiased


@pytest.mark.parametrize("suffix", FORMATS)
def test_only_finite_values_are_written(tmp_path, suffix, capsys):
    gaussians = random_scene(0, 50)[0]
    gaussians.means[0, 1] = torch.nan
    gaussians.sh[1, 5, 0] = torch.inf
    gaussians.log_scales[2] = 200
    gaussians.quats[3] = 0
    gaussians.logit_opacities[4] = torch.inf
    save_splats(Splats(gaussians), tmp_path / f"a{suffix}")
    assert len(load_splats(tmp_path / f"a{suffix}")) == 46 and capsys.readouterr().out.count("Leaving out 4 of 50") == 1


@pytest.mark.parametrize("suffix", [".spz", ".sog"])
def test_what_a_format_cannot_hold_is_refused_and_the_old_file_stays(splats, tmp_path, suffix):
    (path := tmp_path / f"a{suffix}").write_text("old")
    far = splats.gaussians.means * 3e5
    with pytest.raises(UserError, match="cannot hold"):
        save_splats(Splats(replace(splats.gaussians, means=far)), path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("count", [3, 1000])
def test_a_full_disk_leaves_the_old_file(tmp_path, suffix, count):
    splats = Splats(random_scene(0, count)[0])
    save_splats(splats, path := tmp_path / f"a{suffix}")
    size = path.stat().st_size
    path.write_text("old")
    for room in size // 2, size - 1:
        with pytest.raises(UserError, match="Cannot write"), full_disk(room):
            save_splats(splats, path)
        assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2 + 1], lambda data: data[:9], lambda _: b"", lambda _: b"text" * 64]
)
def test_a_truncated_or_foreign_file_is_refused(tmp_path, suffix, damage):
    save_splats(Splats(random_scene(0, 300)[0]), path := tmp_path / f"a{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=path.name):
        load_splats(path)


@pytest.mark.parametrize("count", [50_000_000, 4_000_000_000])
def test_an_absurd_count_is_refused_at_once(tmp_path, count):
    (tmp_path / "a.ply").write_text(
        f"ply\nformat binary_little_endian 1.0\nelement vertex {count}\nproperty float x\nend_header\n"
    )
    (tmp_path / "a.spz").write_bytes(gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", 3, count, 3, 12, 0, 0)))
    with ZipFile(tmp_path / "a.sog", "w") as archive:
        archive.writestr("meta.json", json.dumps({"version": 2, "count": count}))
    start = time.monotonic()
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match=r"claims|limit"):
            load_splats(path)
    assert time.monotonic() - start < 20
