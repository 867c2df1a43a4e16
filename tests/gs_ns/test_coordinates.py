"""The offset that keeps map coordinates precise in a splat file."""

import numpy as np
import pytest
from plyfile import PlyData, PlyElement
from scipy.spatial import KDTree

from gs_ns.editing.export import FramedSplats, export_splats
from gs_ns.editing.transform import translation
from gs_ns.formats import FORMATS, load_splats, load_stored_splats, save_splats
from gs_ns.formats.coordinates import choose_offset, offset_path, read_offset
from gs_ns.splats import Splats
from ns_common.errors import UserError
from tests.support.full_disk import full_disk
from tests.support.raster_reference import random_scene

ORIGIN = np.array([512_345.678, 5_412_349.253, 321.5])
OFFSET = 512_350, 5_412_350, 320


@pytest.fixture
def splats():
    return Splats(random_scene(0, 100)[0])


def largest_error(path, splats):
    """Between the file's map coordinates and those of the splats at ORIGIN."""
    stored = load_stored_splats(path)
    found = stored.splats.gaussians.means.double().numpy() + stored.offset
    return KDTree(found).query(splats.gaussians.means.numpy() + ORIGIN)[0].max()


@pytest.mark.parametrize(
    ("scale", "centre", "offset"),
    [
        (3, (20, -250, 4), (0, 0, 0)),
        (3, (20, -3456.7, 4), (20, -3460, 0)),
        (500, (20, -3456.7, 4), (0, 0, 0)),
        (500, ORIGIN, (512_000, 5_412_000, 0)),
        (0.003, (512.3456, 5412.3492, 0.3215), (512.35, 5412.35, 0.32)),
    ],
)
def test_only_a_scene_far_from_the_origin_for_its_size_gets_an_offset(scale, centre, offset):
    assert choose_offset(np.eye(3), translation(centre) @ np.diag([scale, scale, scale, 1])) == offset


@pytest.mark.parametrize("suffix", FORMATS)
def test_map_coordinates_lose_nothing_and_survive_a_conversion(splats, tmp_path, suffix):
    first, second = tmp_path / f"first{suffix}", tmp_path / "second.ply"
    assert export_splats(FramedSplats.of_capture(splats, translation(-ORIGIN)), first, "dataset") == OFFSET
    assert export_splats(FramedSplats.of_file(first), second, "dataset") == OFFSET
    assert largest_error(second, splats) < (2e-6 if suffix in (".ply", ".glb", ".splat") else 0.01)


def test_an_earlier_files_offset_goes_with_it(splats, tmp_path):
    save_splats(splats, path := tmp_path / "a.ply", OFFSET)
    with pytest.raises(UserError, match="Cannot write"), full_disk(1000):
        save_splats(splats, path, (1, 2, 3))
    with pytest.raises(UserError, match="Cannot write"), full_disk(1000):
        save_splats(splats, path)
    assert read_offset(path) == OFFSET
    export_splats(FramedSplats.of_capture(splats, translation(-ORIGIN)), path, "upright")
    assert list(tmp_path.iterdir()) == [path]


def test_a_ply_with_map_coordinates_in_64_bits_converts_whole(splats, tmp_path):
    save_splats(splats, tmp_path / "near.ply")
    rows = PlyData.read(tmp_path / "near.ply")["vertex"].data
    rows = rows.astype([(name, "f8") for name in rows.dtype.names])
    for name, shift in zip("xyz", ORIGIN, strict=True):
        rows[name] += shift
    PlyData([PlyElement.describe(rows, "vertex")]).write(tmp_path / "far.ply")
    export_splats(FramedSplats.of_file(tmp_path / "far.ply"), tmp_path / "a.glb", "dataset")
    assert largest_error(tmp_path / "a.glb", splats) < 2e-6
    np.testing.assert_allclose(load_splats(tmp_path / "far.ply").gaussians.means[:, 1], rows["y"], atol=0.5)


@pytest.mark.parametrize("text", ["", "[]", '{"offset": [1, 2]}', '{"offset": [1, 2, NaN]}'])
def test_a_damaged_offset_is_refused(splats, tmp_path, text):
    save_splats(splats, path := tmp_path / "a.ply")
    offset_path(path).write_text(text)
    with pytest.raises(UserError, match=r"offset\.json is damaged"):
        load_stored_splats(path)
