"""Writing a generated capture as a folder in nerfstudio's format."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from plyfile import PlyData, PlyElement

from ns_common.camera import FLIP_Y_Z
from ns_common.capture import Capture


def write_folder(capture: Capture, folder: Path) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    frames = []
    for name, camera, photo in zip(capture.names, capture.cameras, capture.photos, strict=True):
        Image.fromarray(photo.pixels.numpy()).save(folder / "images" / name, compress_level=1)
        lens = {
            "fl_x": camera.fx,
            "fl_y": camera.fy,
            "cx": camera.cx,
            "cy": camera.cy,
            "w": camera.width,
            "h": camera.height,
        }
        lens |= {} if camera.time is None else {"time": camera.time}
        frames.append({"file_path": f"images/{name}", "transform_matrix": (camera.pose @ FLIP_Y_Z).tolist(), **lens})
    vertices = np.rec.fromarrays(
        [*capture.points.T, *capture.point_colours.T], formats="f4,f4,f4,u1,u1,u1", names="x,y,z,red,green,blue"
    )
    PlyData([PlyElement.describe(vertices, "vertex")]).write(folder / "sparse_pc.ply")
    (folder / "transforms.json").write_text(json.dumps({"ply_file_path": "sparse_pc.ply", "frames": frames}, indent=1))
