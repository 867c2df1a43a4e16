"""Files of points and meshes, which Open3D encodes."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gs_ns.formats.coordinates import NO_OFFSET, Offset, written_with_offset

SUFFIXES = {"points": (".ply", ".pcd", ".xyzrgb"), "mesh": (".ply", ".obj")}
"""These are the formats in which Open3D keeps the colours of each kind of geometry."""


def save_geometry(geometry: Any, path: Path, offset: Offset = NO_OFFSET) -> None:
    """Writes Open3D's PointCloud or TriangleMesh. The file is whole or as it was before.

    Open3D reports success when a full disk has cut its file short, so it only encodes, and Python writes.
    """
    with written_with_offset(path, offset) as scratch:
        scratch.write_bytes(_encoded(geometry, path.name))


def _encoded(geometry: Any, name: str) -> bytes:
    """Returns what Open3D would put in a file of this name. It takes only paths, so it gets a link to a pipe."""
    import open3d as o3d

    is_mesh = isinstance(geometry, o3d.geometry.TriangleMesh)
    write = o3d.io.write_triangle_mesh if is_mesh else o3d.io.write_point_cloud
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as pipe, ThreadPoolExecutor(1) as reader:
        with open(write_end, "wb"), TemporaryDirectory() as folder:
            contents = reader.submit(pipe.read)
            (link := Path(folder, name)).symlink_to(f"/dev/fd/{write_end}")
            if not write(str(link), geometry):
                raise OSError("Open3D could not encode it")
        return contents.result()
