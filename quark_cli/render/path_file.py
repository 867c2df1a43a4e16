"""Reading the camera path files that the Render tab of nerfstudio's viewer saves."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from ns_common.camera import FLIP_Y_Z, Camera
from ns_common.capture.checks import check_camera
from ns_common.capture.lens import Lens
from ns_common.errors import UserError
from ns_common.rendering import BLACK, Colour

DEFAULT_FPS = 24.0
"""The frames a second of a path that does not state its own, as in film."""


@dataclass(frozen=True)
class CropBox:
    """An oriented box in the world."""

    centre: Float[np.ndarray, "3"]
    rotation: Float[np.ndarray, "3 3"]
    """Its columns are the box's axes."""
    sides: Float[np.ndarray, "3"]

    def contains(self, points: Float[Tensor, "n 3"]) -> Bool[Tensor, " n"]:
        local = (points - points.new_tensor(self.centre)) @ points.new_tensor(self.rotation)
        return (local.abs() < points.new_tensor(self.sides / 2)).all(1)


@dataclass(frozen=True)
class CameraPath:
    """The cameras of a video's frames, and how the frames are to be drawn."""

    cameras: list[Camera]
    fps: float = DEFAULT_FPS
    crop: CropBox | None = None
    """If there is one, only what lies in this box is drawn."""
    background: Colour = BLACK


def read_camera_path(file: Path) -> CameraPath:
    """Reads a path as `ns-render camera-path` does. A file that is damaged, or is for another lens, is refused."""
    try:
        saved = json.loads(file.read_bytes())
        cameras = _cameras(saved)
        fps = float(len(cameras) / saved["seconds"] if saved.get("seconds") else saved.get("fps", DEFAULT_FPS))
        if not cameras or not 0 < fps < math.inf:
            raise ValueError("it has no frames, or no positive frame rate")
        if saved.get("camera_type", "perspective").lower() != "perspective":
            raise UserError(
                f"{file} is for a {saved['camera_type']} camera, and only perspective ones can be rendered."
            )
        for camera in cameras:
            check_camera(camera, Lens(()), file)
        if (crop := saved.get("crop")) is None:
            return CameraPath(cameras, fps)
        red, green, blue = (crop["crop_bg_color"][channel] / 255 for channel in "rgb")
        return CameraPath(cameras, fps, _crop_box(crop), (red, green, blue))
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise UserError(f"{file} is not a camera path as the viewer saves them ({error!r}).") from error


def _cameras(saved: dict[str, Any]) -> list[Camera]:
    width, height, frames = int(saved["render_width"]), int(saved["render_height"]), saved["camera_path"]
    timed = all("render_time" in frame for frame in frames)
    cameras = []
    for frame in frames:
        pose = np.vstack([np.array(frame["camera_to_world"], float).reshape(4, 4)[:3], (0, 0, 0, 1)]) @ FLIP_Y_Z
        focal = height / 2 / math.tan(math.radians(frame["fov"]) / 2)  # The field of view is the vertical one.
        time = float(frame["render_time"]) if timed else None
        cameras.append(Camera(pose, focal, focal, width / 2, height / 2, width, height, time))
    return cameras


def _crop_box(crop: dict[str, Any]) -> CropBox:
    centre, roll_pitch_yaw, sides = numbers = np.array(
        [crop["crop_center"], crop.get("crop_rot", (0, 0, 0)), crop["crop_scale"]], float
    ).reshape(3, 3)
    if not np.isfinite(numbers).all():
        raise ValueError("its crop box is not finite")
    return CropBox(centre, Rotation.from_euler("xyz", roll_pitch_yaw).as_matrix(), sides)
