"""Writing transforms.json, and the points beside it, as nerfstudio reads them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from plyfile import PlyData, PlyElement

from ns_common.camera import FLIP_Y_Z, Camera


def frame_entry(name: str, camera: Camera) -> dict[str, Any]:
    entry = {"file_path": f"images/{name}", "transform_matrix": (camera.pose @ FLIP_Y_Z).tolist()}
    lens = {
        "fl_x": camera.fx,
        "fl_y": camera.fy,
        "cx": camera.cx,
        "cy": camera.cy,
        "w": camera.width,
        "h": camera.height,
    }
    return entry | lens | ({} if camera.time is None else {"time": camera.time})


def write_transforms(folder: Path, frames: list[dict[str, Any]], points: np.ndarray, colours: np.ndarray) -> None:
    vertices = np.rec.fromarrays([*points.T, *colours.T], formats="f4,f4,f4,u1,u1,u1", names="x,y,z,red,green,blue")
    PlyData([PlyElement.describe(vertices, "vertex")]).write(folder / "sparse_pc.ply")
    (folder / "transforms.json").write_text(json.dumps({"ply_file_path": "sparse_pc.ply", "frames": frames}, indent=1))
