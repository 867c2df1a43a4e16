import numpy as np
import open3d as o3d
import pytest

from gs_ns.editing.mesh import _piece_sizes

Mesh = o3d.geometry.TriangleMesh


@pytest.mark.parametrize("mesh", [Mesh(), Mesh.create_box() + Mesh.create_sphere() + Mesh.create_tetrahedron()])
def test_pieces_are_open3ds(mesh):
    pieces, sizes, _ = mesh.cluster_connected_triangles()
    assert _piece_sizes(np.asarray(mesh.triangles), len(mesh.vertices)).tolist() == [sizes[one] for one in pieces]
