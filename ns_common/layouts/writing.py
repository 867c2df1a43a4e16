"""Writing transforms.json, and the sparse points beside it, as nerfstudio reads them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from plyfile import PlyData, PlyElement

from ns_common.camera import FLIP_Y_Z, Camera

_POINTS_FILE = "sparse_pc.ply"
"""The name that nerfstudio's own tools give the sparse points."""


def frame_entry(name: str, camera: Camera) -> dict[str, Any]:
    """Returns the entry in transforms.json for the photo `name` in the capture's `images` folder."""
    entry = {
        "file_path": f"images/{name}",
        "transform_matrix": (camera.pose @ FLIP_Y_Z).tolist(),
        "fl_x": camera.fx,
        "fl_y": camera.fy,
        "cx": camera.cx,
        "cy": camera.cy,
        "w": camera.width,
        "h": camera.height,
    }
    return entry if camera.time is None else entry | {"time": camera.time}


def write_transforms(
    folder: Path, frames: list[dict[str, Any]], points: np.ndarray, colours: np.ndarray, z_up: bool = False
) -> None:
    """Writes the entries of `frame_entry`, and the points with their 8-bit colours, into `folder`.

    `z_up` says that the world is level already. Loaders then keep its axes, and do not guess up from the cameras.
    """
    vertices = np.rec.fromarrays([*points.T, *colours.T], formats="f4,f4,f4,u1,u1,u1", names="x,y,z,red,green,blue")
    PlyData([PlyElement.describe(vertices, "vertex")]).write(folder / _POINTS_FILE)
    orientation = {"orientation_override": "none"} if z_up else {}
    meta = {"ply_file_path": _POINTS_FILE, **orientation, "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(meta, indent=1))
