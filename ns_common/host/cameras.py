"""Between nerfstudio's cameras, which look along -z with y up, and ours."""

from collections.abc import Sequence

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType

from ns_common.camera import FLIP_Y_Z, Camera
from ns_common.errors import UserError
from ns_common.lens import Lens


def from_nerfstudio(cameras: Cameras) -> list[Camera]:
    poses = cameras.camera_to_worlds.reshape(-1, 3, 4).numpy(force=True)
    columns = (cameras.fx, cameras.fy, cameras.cx, cameras.cy, cameras.width, cameras.height)
    return [
        Camera(np.vstack([pose, (0, 0, 0, 1)]) @ FLIP_Y_Z, *numbers)
        for pose, *numbers in zip(poses, *(column.flatten().tolist() for column in columns), strict=True)
    ]


def to_nerfstudio(cameras: Sequence[Camera]) -> Cameras:
    poses = torch.tensor(np.stack([camera.pose @ FLIP_Y_Z for camera in cameras])[:, :3]).float()
    names = "fx", "fy", "cx", "cy", "width", "height"
    fx, fy, cx, cy, width, height = (torch.tensor([[getattr(camera, name)] for camera in cameras]) for name in names)
    return Cameras(poses, fx, fy, cx, cy, width, height)


def lenses_of(cameras: Cameras) -> list[Lens]:
    distortions = torch.zeros(len(cameras), 6) if cameras.distortion_params is None else cameras.distortion_params
    kinds = cameras.camera_type.flatten().tolist()
    return [_lens(CameraType(kind), row) for kind, row in zip(kinds, distortions.tolist(), strict=True)]


def _lens(kind: CameraType, distortion: list[float]) -> Lens:
    k1, k2, k3, k4, p1, p2 = distortion[:6]
    if not np.isfinite(distortion).all():
        raise UserError("A lens has distortion coefficients that are not finite.")
    if kind == CameraType.FISHEYE:
        return Lens((k1, k2, k3, k4), fisheye=True)
    if kind != CameraType.PERSPECTIVE:
        raise UserError(
            f"{kind.name.lower()} photos are not supported. `ns-process-data images --camera-type equirectangular` "
            "cuts 360° photos into perspective views."
        )
    if k4:
        raise UserError("A perspective lens with a non-zero k4 is not supported. Undistort the photos first.")
    return Lens((k1, k2, p1, p2, k3))
