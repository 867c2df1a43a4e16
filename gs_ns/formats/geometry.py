"""Files of points and meshes, which Open3D encodes."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gs_ns.formats.coordinates import NO_OFFSET, Offset, written_with_offset

SUFFIXES = {"points": (".ply", ".pcd", ".xyzrgb"), "mesh": (".ply", ".obj")}


def save_geometry(geometry: Any, path: Path, offset: Offset = NO_OFFSET) -> None:
    """Writes Open3D's PointCloud or TriangleMesh. The file is whole or as it was before.

    Open3D reports success when a full disk has cut its file short. So it writes into a pipe, through a link whose name
    tells it the format, and Python, which does report errors, copies from the pipe to the disk.
    """
    with written_with_offset(path, offset) as scratch, TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        link = Path(folder, path.name)
        read_end, write_end = os.pipe()
        with open(read_end, "rb") as pipe:
            encoded = pool.submit(_encode, geometry, link, write_end)
            with scratch.open("wb") as file:
                shutil.copyfileobj(pipe, file)
        if not encoded.result():
            raise OSError("Open3D could not encode it")


def _encode(geometry: Any, link: Path, descriptor: int) -> bool:
    """Has Open3D write to the file descriptor, and closes that. Returns whether it succeeded."""
    with open(descriptor, "wb"):
        import open3d as o3d

        link.symlink_to(f"/dev/fd/{descriptor}")
        is_mesh = isinstance(geometry, o3d.geometry.TriangleMesh)
        return (o3d.io.write_triangle_mesh if is_mesh else o3d.io.write_point_cloud)(str(link), geometry)
