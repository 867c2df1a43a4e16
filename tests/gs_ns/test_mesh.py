"""Fusing points and meshes, and writing them."""

import numpy as np
import open3d as o3d
import pytest
import torch
from scipy.spatial import KDTree

from gs_ns.editing.export import export_geometry
from gs_ns.editing.mesh import _component_sizes, extract_mesh, extract_points, fuse
from gs_ns.editing.transform import translation
from gs_ns.formats.coordinates import offset_path, read_offset
from gs_ns.formats.geometry import save_geometry
from ns_common.camera import Camera
from ns_common.errors import UserError
from ns_common.rendering import Rendering
from tests.support.full_disk import full_disk

Mesh = o3d.geometry.TriangleMesh
OUTPUTS = [("mesh", ".ply"), ("mesh", ".obj"), ("points", ".ply"), ("points", ".pcd"), ("points", ".xyzrgb")]


@pytest.fixture(scope="module")
def wall():
    """The fused volume of a wall at z = 2.03, which is between two voxels."""
    cameras = [Camera(translation((x, 0, 0.03)), 40, 40, 20, 15, 40, 30) for x in (0, 0.1, 0.2)]
    view = Rendering(colour=torch.ones(3, 30, 40), alpha=torch.ones(30, 40), depth=torch.full((30, 40), 2.0))
    return fuse(lambda _: view, cameras, detail=32)


def positions(path):
    if path.suffix == ".obj":
        return np.array([line.split()[1:4] for line in path.read_text().splitlines() if line[:2] == "v "], float)
    return np.array(o3d.io.read_point_cloud(path).points)


@pytest.mark.parametrize("mesh", [Mesh(), Mesh.create_box() + Mesh.create_sphere() + Mesh.create_tetrahedron()])
def test_connected_components_are_open3ds(mesh):
    labels, sizes, _ = mesh.cluster_connected_triangles()
    assert _component_sizes(np.asarray(mesh.triangles), len(mesh.vertices)).tolist() == [sizes[one] for one in labels]


@pytest.mark.parametrize(("kind", "suffix"), OUTPUTS)
def test_upright_z_is_up_except_in_an_obj(wall, tmp_path, kind, suffix):
    export_geometry(wall, translation((5, 6, 7)), kind, path := tmp_path / f"a{suffix}", "upright")
    np.testing.assert_allclose(positions(path)[:, 1 if suffix == ".obj" else 2], 2.03, atol=0.01)


@pytest.mark.parametrize(("kind", "suffix"), OUTPUTS)
def test_map_coordinates_lose_nothing(wall, tmp_path, kind, suffix):
    path, origin = tmp_path / f"a{suffix}", np.array([512_345.678, 5_412_349.253, 321.5])
    offset = export_geometry(wall, translation(-origin), kind, path, "dataset")
    assert offset == read_offset(path) == (512_350, 5_412_350, 320)
    far = positions(path) + offset
    export_geometry(wall, np.eye(4), kind, path, "dataset")
    assert len(far) > 500 and KDTree(far).query(positions(path) + origin)[0].max() < 2e-5
    assert not offset_path(path).exists()


@pytest.mark.parametrize(("kind", "suffix"), OUTPUTS)
def test_a_full_disk_leaves_the_old_file(wall, tmp_path, kind, suffix):
    geometry = extract_mesh(wall) if kind == "mesh" else extract_points(wall)  # Once, since its order may vary.
    save_geometry(geometry, path := tmp_path / f"a{suffix}")
    size = path.stat().st_size
    path.write_text("old")
    for room in 100, size - 1:
        with pytest.raises(UserError, match="Cannot write"), full_disk(room):
            save_geometry(geometry, path)
        assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
