"""Writing splats, points or a mesh in one of two frames: upright, or in the coordinates of the capture."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from gs_ns.editing import mesh
from gs_ns.editing.transform import Similarity, translation
from gs_ns.formats import format_of, load_stored_splats, save_splats
from gs_ns.formats.coordinates import NO_OFFSET, RUB, Offset, choose_offset
from gs_ns.formats.geometry import save_geometry
from gs_ns.splats import Splats

FrameName = Literal["upright", "dataset"]


class Frame(NamedTuple):
    """The coordinates in which a file is written."""

    transform: Similarity
    """From the scene's coordinates to the file's."""
    offset: Offset = NO_OFFSET
    """What is to be added to the file's coordinates to give the capture's."""

    @staticmethod
    def of_dataset(world_transform: Similarity, points: Float[np.ndarray, "n 3"]) -> Frame:
        """Undoes a capture's world transform, less an offset if the scene's `points` would land far from the origin."""
        to_dataset = np.linalg.inv(world_transform)
        offset = choose_offset(points, to_dataset)
        return Frame(translation(np.negative(offset)) @ to_dataset if any(offset) else to_dataset, offset)


class FramedSplats(NamedTuple):
    """Splats, and how to bring them into either frame."""

    splats: Splats
    to_z_up: Similarity
    dataset: Frame

    @staticmethod
    def of_capture(splats: Splats, world_transform: Similarity) -> FramedSplats:
        """For splats that were fitted to a capture with this world transform, in whose world z is up."""
        points = splats.gaussians.means.numpy(force=True)
        return FramedSplats(splats, np.eye(4), Frame.of_dataset(world_transform, points))

    @staticmethod
    def of_file(path: Path) -> FramedSplats:
        """Reads a file. Its dataset frame is its own coordinates, with the offset that it has."""
        stored = load_stored_splats(path)
        return FramedSplats(stored.splats, stored.axes.T, Frame(np.eye(4), stored.offset))


def export_splats(scene: FramedSplats, path: Path, frame: FrameName) -> Offset:
    """Writes the splats, and returns the offset that their positions are relative to."""
    transform, offset = Frame(format_of(path).axes @ scene.to_z_up) if frame == "upright" else scene.dataset
    save_splats(scene.splats.moved(transform), path, offset)
    return offset


def export_geometry(
    volume: Any, world_transform: Similarity, kind: Literal["points", "mesh"], path: Path, frame: FrameName
) -> Offset:
    """Writes the surface of a fused volume, and returns the offset that its positions are relative to.

    Upright, z is up, except in an OBJ, whose viewers take y to be.
    """
    import open3d as o3d

    geometry = mesh.extract_mesh(volume) if kind == "mesh" else mesh.extract_points(volume)
    if frame == "upright":
        transform, offset = Frame(RUB if path.suffix.lower() == ".obj" else np.eye(4))
    else:
        points = np.asarray(geometry.vertices if kind == "mesh" else geometry.points)
        transform, offset = Frame.of_dataset(world_transform, points)
    geometry.transform(transform)
    if kind == "mesh":
        geometry.compute_vertex_normals()
        geometry.triangle_normals = o3d.utility.Vector3dVector()  # No format holds them, and Open3D would warn.
    else:
        geometry.normalize_normals()
    save_geometry(geometry, path, offset)
    return offset
