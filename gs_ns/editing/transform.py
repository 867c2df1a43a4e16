"""Turning, shifting and scaling Gaussians, so that a camera moved alike sees the same picture."""

import math

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

from gs_ns.gaussians import Gaussians

Similarity = Float[np.ndarray, "4 4"]


def scale_of(matrix: Similarity) -> float:
    return float(np.cbrt(abs(np.linalg.det(matrix[:3, :3]))))


def moved(gaussians: Gaussians, matrix: Similarity) -> Gaussians:
    if np.array_equal(matrix, np.eye(4)):
        return gaussians
    scale, like = scale_of(matrix), gaussians.means.new_tensor
    turn = matrix[:3, :3] / scale
    x, y, z, w = Rotation.from_matrix(turn * np.sign(np.linalg.det(turn))).as_quat()  # An ellipsoid is its own mirror.
    product = [[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]]
    exact = torch.from_numpy(matrix).to(gaussians.means.device)
    mixing = like(np.kron(_harmonic_turn(turn, gaussians.sh_degree).T, np.eye(3)))
    return Gaussians(
        (gaussians.means.double() @ exact[:3, :3].T + exact[:3, 3]).float(),
        gaussians.log_scales + math.log(scale),
        gaussians.quats @ like(product),
        gaussians.logit_opacities,
        (gaussians.sh.flatten(1) @ mixing).view_as(gaussians.sh),
    )


def _harmonic_turn(turn: Float[np.ndarray, "3 3"], degree: int) -> Float[np.ndarray, "coefficients coefficients"]:
    """Harmonics of one degree turn into each other, so a fit on a few directions is exact."""
    directions = np.random.default_rng(0).normal(size=(64, 3))
    return np.linalg.lstsq(harmonics(directions @ turn.T, degree), harmonics(directions, degree), rcond=None)[0].round(
        12
    )


def harmonics(directions: Float[np.ndarray, "n 3"], degree: int) -> Float[np.ndarray, "n coefficients"]:
    x, y, z = directions.T
    angles = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    orders = [(level, order) for level in range(degree + 1) for order in range(-level, level + 1)]
    return np.column_stack(
        [
            (np.imag if order < 0 else np.real)(sph_harm_y(level, abs(order), *angles)) * (math.sqrt(2) if order else 1)
            for level, order in orders
        ]
    )
