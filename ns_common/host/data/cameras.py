"""Converting between nerfstudio's cameras, which look along -z with y up, and ours."""

from collections.abc import Sequence

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType

from ns_common.camera import FLIP_Y_Z, Camera
from ns_common.capture.lens import FISHEYE, FISHEYE_624, NO_360, Lens
from ns_common.errors import UserError


def from_nerfstudio(cameras: Cameras) -> list[Camera]:
    """Converts poses and intrinsics. Distortion is left to `lenses_of`."""
    poses = cameras.camera_to_worlds.reshape(-1, 3, 4).numpy(force=True)
    columns = (cameras.fx, cameras.fy, cameras.cx, cameras.cy, cameras.width, cameras.height, cameras.times)
    return [
        Camera(np.vstack([pose, (0, 0, 0, 1)]) @ FLIP_Y_Z, *numbers)
        for pose, *numbers in zip(poses, *(one.flatten().tolist() for one in columns if one is not None), strict=True)
    ]


def to_nerfstudio(cameras: Sequence[Camera]) -> Cameras:
    """Converts pinhole cameras, rounding their numbers to 32 bits."""

    def column(name: str) -> torch.Tensor:
        return torch.tensor([[getattr(camera, name)] for camera in cameras])

    poses = torch.tensor(np.stack([camera.pose @ FLIP_Y_Z for camera in cameras])[:, :3]).float()
    times = None if cameras[0].time is None else column("time")
    fx, fy, cx, cy, width, height = map(column, ("fx", "fy", "cx", "cy", "width", "height"))
    return Cameras(poses, fx, fy, cx, cy, width, height, times=times)


def lenses_of(cameras: Cameras) -> list[Lens]:
    """Gives each camera's lens, with the `fisheye_crop_radius` that a dataparser left in the cameras' metadata."""
    distortions = torch.zeros(len(cameras), 6) if cameras.distortion_params is None else cameras.distortion_params
    kinds = cameras.camera_type.flatten().tolist()
    radius = (cameras.metadata or {}).get("fisheye_crop_radius")
    return [
        _lens(CameraType(kind), row).with_crop_radius(radius, camera)
        for kind, row, camera in zip(kinds, distortions.tolist(), from_nerfstudio(cameras), strict=True)
    ]


def _lens(kind: CameraType, distortion: list[float]) -> Lens:
    if kind == CameraType.FISHEYE:
        return Lens(tuple(distortion[:4]), FISHEYE)
    if kind == CameraType.FISHEYE624:
        return Lens(tuple(distortion), FISHEYE_624)
    if kind != CameraType.PERSPECTIVE:
        raise UserError(NO_360 if kind == CameraType.EQUIRECTANGULAR else f"{kind.name} cameras are not supported.")
    return Lens.polynomial(*distortion[:6])
