"""Refining the training poses, such that as a whole they stay where the held-out ones expect them."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from gs_ns.recipe import PoseRefinement
from gs_ns.training.corrections.per_photo import PerPhoto
from ns_common.camera import Camera, centres
from ns_common.capture import Capture

_FIRST_RATE, _LAST_RATE, _SHIFT_RATE = 7e-4, 3e-5, 0.3
"""In radians, and the shifts' as a share of that, in extents."""


class Poses:
    """Each has a shift and a turn about its centre, along the world's axes. They stay on the host, as cameras do."""

    reported = 6

    def __init__(self, capture: Capture, settings: PoseRefinement) -> None:
        self.learned = PerPhoto.zeros(len(capture.cameras), 6, torch.device("cpu"))
        self._penalties = torch.tensor([[settings.trans_l2_penalty], [settings.rot_l2_penalty]])
        self._units = torch.tensor([capture.extent] * 3 + [1.0] * 3)
        self._common = _common_motions((centres(capture.cameras) - centres(capture.cameras).mean(0)) / capture.extent)

    def corrected(self, camera: Camera, view: int) -> Camera:
        shift, turn = self.learned.values[view].double().view(2, 3).numpy()
        pose = camera.pose.copy()
        pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(turn).as_matrix() @ pose[:3, :3], pose[:3, 3] + shift
        return replace(camera, pose=pose)

    def update(self, view: int, gradient: Float[Tensor, "6"], progress: float) -> None:
        values = self.learned.values
        gradient = gradient.cpu() + (self._penalties * F.normalize(values[view].view(2, 3))).flatten()
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** progress
        self.learned.update(view, gradient, rate * self._units * torch.tensor([_SHIFT_RATE] * 3 + [1.0] * 3))
        drift = self._common @ (self._common.T @ (values / self._units).flatten())
        values.sub_(drift.view_as(values) * self._units)


def _common_motions(positions: Float[np.ndarray, "n 3"]) -> Float[Tensor, "numbers motions"]:
    """An orthonormal basis of the corrections that shift, turn or scale all the cameras as one."""
    none = np.zeros_like(positions)
    motions = [np.hstack([positions, none])]
    for axis in np.eye(3):
        motions += [np.hstack([none + axis, none]), np.hstack([np.cross(axis, positions), none + axis])]
    basis, sizes, _ = np.linalg.svd(np.stack(motions, -1).reshape(-1, len(motions)), full_matrices=False)
    return torch.tensor(basis[:, sizes > 1e-6 * sizes[0]], dtype=torch.float32)
