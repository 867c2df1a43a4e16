"""Points or a mesh, fused by Open3D from what a method draws at the photos' cameras."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ns_common.camera import Camera
from ns_common.capture.photo import as_pixels
from ns_common.errors import UserError
from ns_common.files import written
from ns_common.rendering import Rendering

SUFFIXES = {"points": (".ply", ".pcd", ".xyzrgb"), "mesh": (".ply", ".obj")}
_MOST_VIEWS, _MOST_PIXELS = 150, 300_000
_REACH, _BAND, _STEEPEST = 3.0, 5, 0.08
"""In usual depths; in voxels; and the share by which depth may change across three pixels."""
_LEAST_PIECE, _LEAST_VIEWS = 200, 1.5


def fuse(
    draw: Callable[[Camera], Rendering],
    cameras: Sequence[Camera],
    detail: int,
    track: Callable[[Sequence[Camera]], Iterable[Camera]] = iter,
) -> Any:
    """A voxel is the usual depth over `detail`. What lies much farther is left out, since it would fill the memory."""
    import open3d as o3d

    cameras = [camera.within_pixels(_MOST_PIXELS) for camera in cameras[:: 1 + len(cameras) // _MOST_VIEWS]]
    views = [(camera, *_solid(draw(camera))) for camera in track(cameras)]
    depths = np.concatenate([depth[depth > 0][::16] for _, _, depth in views])
    if not len(depths):
        raise UserError("The scene has no solid surface to fuse.")
    usual, channels = float(np.median(depths)), {"tsdf": 1, "weight": 1, "color": 3}
    volume = o3d.t.geometry.VoxelBlockGrid([*channels], [o3d.core.float32] * 3, [*channels.values()], usual / detail, 8)
    limits = 1.0, _REACH * usual, float(_BAND)
    for camera, colour, depth in views:
        if ((depth[::4, ::4] > 0) & (depth[::4, ::4] < _REACH * usual)).any():  # Open3D looks no closer for blocks.
            images = o3d.t.geometry.Image(depth), o3d.t.geometry.Image(colour / np.float32(255))
            matrices = o3d.core.Tensor(camera.intrinsics), o3d.core.Tensor(camera.world_to_camera)
            blocks = volume.compute_unique_block_coordinates(images[0], *matrices, *limits)
            volume.integrate(blocks, *images, *matrices, *limits)
    return volume


def _solid(rendering: Rendering) -> tuple[np.ndarray, np.ndarray]:
    """At an edge the mean depth lies between two surfaces, so edges are left out with what is clear."""
    depth, square = rendering.depth.numpy(force=True), np.ones((3, 3), np.uint8)
    smooth = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, square) < _STEEPEST * depth
    solid = smooth & (rendering.alpha.numpy(force=True) > 0.5)
    return as_pixels(rendering.colour).numpy(force=True), np.where(solid, depth, 0).astype(np.float32)


def _piece_sizes(triangles: np.ndarray, vertices: int) -> np.ndarray:
    """For each triangle, how many its piece has. Open3D's clustering takes over ten times as long."""
    edges = triangles[:, :2].ravel(), triangles[:, 1:].ravel()
    graph = coo_array((np.ones(2 * len(triangles), bool), edges), (vertices, vertices))
    pieces = connected_components(graph, directed=False)[1][triangles[:, 0]]
    return np.bincount(pieces)[pieces]


def save(volume: Any, kind: str, matrix: np.ndarray, path: Path) -> None:
    import open3d as o3d

    if kind == "mesh":
        shape, write = volume.extract_triangle_mesh(_LEAST_VIEWS).to_legacy(), o3d.io.write_triangle_mesh
        if len(sizes := _piece_sizes(np.asarray(shape.triangles), len(shape.vertices))):
            shape.remove_triangles_by_mask(sizes < min(_LEAST_PIECE, sizes.max()))
        shape.remove_unreferenced_vertices().transform(matrix).compute_vertex_normals()
        shape.triangle_normals = o3d.utility.Vector3dVector()
    else:
        shape, write = volume.extract_point_cloud(_LEAST_VIEWS).to_legacy(), o3d.io.write_point_cloud
        shape.transform(matrix).normalize_normals().remove_non_finite_points()
    colours = np.asarray(shape.vertex_colors if kind == "mesh" else shape.colors)
    colours.clip(0, 1, out=colours)  # A mean of whites can round to just above 1.
    if shape.is_empty():
        raise UserError("The views agree on no surface. Try a lower --detail.")
    with written(path) as scratch:
        if not write(str(scratch), shape):
            raise OSError("Open3D could not write it")
