"""Points or a mesh, by Open3D's TSDF fusion of the depth that a method draws at the photos' cameras."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ns_common.camera import Camera
from ns_common.capture.photo import as_pixels
from ns_common.errors import UserError
from ns_common.rendering import Rendering

_MOST_VIEWS = 150
"""Cameras at which depth is drawn. More take longer and add little surface."""
_MOST_PIXELS = 300_000
"""In each depth map. At the default detail a voxel still spans about two pixels."""
_FARTHEST = 3.0
"""In median depths. What lies farther from a camera is left out, since its voxels would fill the memory."""
_TRUNCATION = 5.0
"""In voxels: how far to each side of a surface its signed distance is kept."""
_BLOCK_SIDE = 8
"""In voxels. Only blocks near a surface are allocated."""
_LARGEST_DEPTH_STEP = 0.08
"""The share by which depth may change across three pixels. More than this is taken for an edge."""
_SMALLEST_COMPONENT = 200
"""In triangles. Smaller connected components of a mesh are floaters."""
_LEAST_WEIGHT = 1.5
"""In views. A voxel counts only if at least two saw it."""


def fuse(
    draw: Callable[[Camera], Rendering],
    cameras: Sequence[Camera],
    detail: int,
    track: Callable[[Sequence[Camera]], Iterable[Camera]] = iter,
) -> Any:
    """Returns Open3D's VoxelBlockGrid. A voxel's side is the scene's median depth divided by `detail`."""
    import open3d as o3d

    cameras = [camera.within_pixels(_MOST_PIXELS) for camera in cameras[:: 1 + len(cameras) // _MOST_VIEWS]]
    views = [(camera, *_colour_and_depth(draw(camera))) for camera in track(cameras)]
    depths = np.concatenate([depth[depth > 0][::16] for _, _, depth in views])
    if not len(depths):
        raise UserError("The scene has no solid surface to fuse.")
    median, channels = float(np.median(depths)), {"tsdf": 1, "weight": 1, "color": 3}
    volume = o3d.t.geometry.VoxelBlockGrid(
        [*channels], [o3d.core.float32] * 3, [*channels.values()], median / detail, _BLOCK_SIDE
    )
    depth_scale, depth_max = 1.0, _FARTHEST * median
    for camera, colour, depth in views:
        sampled = depth[::4, ::4]  # Open3D finds blocks from these pixels, and raises an error if there are none.
        if ((sampled > 0) & (sampled < depth_max)).any():
            images = o3d.t.geometry.Image(depth), o3d.t.geometry.Image(colour / np.float32(255))
            matrices = o3d.core.Tensor(camera.intrinsics), o3d.core.Tensor(camera.world_to_camera)
            blocks = volume.compute_unique_block_coordinates(images[0], *matrices, depth_scale, depth_max, _TRUNCATION)
            volume.integrate(blocks, *images, *matrices, depth_scale, depth_max, _TRUNCATION)
    return volume


def extract_points(volume: Any) -> Any:
    """Returns Open3D's PointCloud of the volume's surface."""
    points = volume.extract_point_cloud(_LEAST_WEIGHT).to_legacy().remove_non_finite_points()
    return _checked(points, np.asarray(points.colors))


def extract_mesh(volume: Any) -> Any:
    """Returns Open3D's TriangleMesh of the volume's surface, without floaters."""
    mesh = volume.extract_triangle_mesh(_LEAST_WEIGHT).to_legacy()
    if len(sizes := _component_sizes(np.asarray(mesh.triangles), len(mesh.vertices))):
        mesh.remove_triangles_by_mask(sizes < min(_SMALLEST_COMPONENT, sizes.max()))
    mesh.remove_unreferenced_vertices()
    return _checked(mesh, np.asarray(mesh.vertex_colors))


def _checked(geometry: Any, colours: np.ndarray) -> Any:
    if geometry.is_empty():
        raise UserError("The views agree on no surface. Try a lower --detail.")
    colours.clip(0, 1, out=colours)  # A mean of whites can round to just above 1.
    return geometry


def _colour_and_depth(rendering: Rendering) -> tuple[np.ndarray, np.ndarray]:
    """Returns the colour in bytes, and the depth with 0 wherever it is not that of one solid surface.

    That is where the rendering is transparent, and at edges, where the mean depth lies between two surfaces.
    """
    depth, square = rendering.depth.numpy(force=True), np.ones((3, 3), np.uint8)
    smooth = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, square) < _LARGEST_DEPTH_STEP * depth
    solid = smooth & (rendering.alpha.numpy(force=True) > 0.5)
    return as_pixels(rendering.colour).numpy(force=True), np.where(solid, depth, 0).astype(np.float32)


def _component_sizes(triangles: np.ndarray, vertices: int) -> np.ndarray:
    """Returns, for each triangle, how many its connected component has. Open3D takes over ten times as long."""
    edges = triangles[:, :2].ravel(), triangles[:, 1:].ravel()
    graph = coo_array((np.ones(2 * len(triangles), bool), edges), (vertices, vertices))
    components = connected_components(graph, directed=False)[1][triangles[:, 0]]
    return np.bincount(components)[components]
