"""Refining the training poses.

Any motion that they have in common is taken out, so that the held-out poses still fit the scene.
"""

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

_FIRST_RATE = 7e-4
"""The rotations' learning rate at the start, in radians. It undoes a few tenths of a degree in a few visits."""
_LAST_RATE = 3e-5
"""The rotations' learning rate at the end, in radians. It is far below a pixel, so that the poses settle."""
_TRANSLATION_RATE = 0.3
"""The translations' learning rate, in extents for each radian of the rotations'."""


class PoseCorrections:
    """Each training camera's translation, and its rotation about its centre, both along the world's axes.

    They stay on the host, as cameras do.
    """

    gradient_size = 6

    def __init__(self, capture: Capture, settings: PoseRefinement) -> None:
        self.learned = PerPhoto.zeros(len(capture.cameras), 6, torch.device("cpu"))
        self._penalties = torch.tensor([[settings.trans_l2_penalty], [settings.rot_l2_penalty]])
        self._units = torch.tensor([capture.extent] * 3 + [1.0] * 3)
        self._common = _common_motions((centres(capture.cameras) - centres(capture.cameras).mean(0)) / capture.extent)

    def corrected(self, camera: Camera, view: int) -> Camera:
        """The camera with its view's correction applied."""
        translation, rotation = self.learned.values[view].double().view(2, 3).numpy()
        pose = camera.pose.copy()
        pose[:3, :3] = Rotation.from_rotvec(rotation).as_matrix() @ pose[:3, :3]
        pose[:3, 3] += translation
        return replace(camera, pose=pose)

    def update(self, view: int, gradient: Float[Tensor, "6"], progress: float) -> None:
        """Steps one view's correction. `progress` runs from 0 to 1 over the run."""
        values = self.learned.values
        gradient = gradient.cpu() + (self._penalties * F.normalize(values[view].view(2, 3))).flatten()
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** progress
        self.learned.update(view, gradient, rate * self._units * torch.tensor([_TRANSLATION_RATE] * 3 + [1.0] * 3))
        drift = self._common @ (self._common.T @ (values / self._units).flatten())
        values.sub_(drift.view_as(values) * self._units)


def _common_motions(positions: Float[np.ndarray, "n 3"]) -> Float[Tensor, "numbers motions"]:
    """An orthonormal basis of the corrections that translate, rotate or scale all the cameras as one."""
    none = np.zeros_like(positions)
    motions = [np.hstack([positions, none])]
    for axis in np.eye(3):
        motions += [np.hstack([none + axis, none]), np.hstack([np.cross(axis, positions), none + axis])]
    basis, sizes, _ = np.linalg.svd(np.stack(motions, -1).reshape(-1, len(motions)), full_matrices=False)
    return torch.tensor(basis[:, sizes > 1e-6 * sizes[0]], dtype=torch.float32)
