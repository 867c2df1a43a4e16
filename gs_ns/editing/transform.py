"""Rotating, translating and scaling Gaussians, so that a camera that is moved alike sees the same picture."""

import math

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

from gs_ns.gaussians import Gaussians
from ns_common.camera import scale_of

Similarity = Float[np.ndarray, "4 4"]
"""A rotation or reflection, a uniform scale and a translation."""


def translation(vector: ArrayLike) -> Similarity:
    matrix = np.eye(4)
    matrix[:3, 3] = vector
    return matrix


def moved(gaussians: Gaussians, matrix: Similarity) -> Gaussians:
    """Applies the transform to positions, shapes and view-dependent colours. Positions are moved in 64 bits."""
    if np.array_equal(matrix, np.eye(4)):
        return gaussians
    scale, like = scale_of(matrix), gaussians.means.new_tensor
    rotation = matrix[:3, :3] / scale
    # An ellipsoid is symmetric about its centre, so a reflection does to it what the negated matrix does.
    x, y, z, w = Rotation.from_matrix(rotation * np.sign(np.linalg.det(rotation))).as_quat()
    product = [[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]]
    exact = torch.from_numpy(matrix).to(gaussians.means.device)
    mixing = like(np.kron(_sh_rotation(rotation, gaussians.sh_degree).T, np.eye(3)))
    return Gaussians(
        (gaussians.means.double() @ exact[:3, :3].T + exact[:3, 3]).float(),
        gaussians.log_scales + math.log(scale),
        gaussians.quats @ like(product),
        gaussians.logit_opacities,
        (gaussians.sh.flatten(1) @ mixing).view_as(gaussians.sh),
    )


def _sh_rotation(rotation: Float[np.ndarray, "3 3"], degree: int) -> Float[np.ndarray, "coefficients coefficients"]:
    """Returns the matrix that rotates the coefficients of spherical harmonics.

    A rotated harmonic is a sum of those of the same degree, so a least-squares fit on a few directions is exact.
    """
    directions = np.random.default_rng(0).normal(size=(64, 3))
    rotated, original = sh_basis(directions @ rotation.T, degree), sh_basis(directions, degree)
    return np.linalg.lstsq(rotated, original, rcond=None)[0].round(12)


def sh_basis(directions: Float[np.ndarray, "n 3"], degree: int) -> Float[np.ndarray, "n coefficients"]:
    """Evaluates the real spherical harmonics, in the order and with the signs of 3DGS, in directions of any length."""
    x, y, z = directions.T
    angles = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    orders = [(level, order) for level in range(degree + 1) for order in range(-level, level + 1)]
    return np.column_stack(
        [
            (np.imag if order < 0 else np.real)(sph_harm_y(level, abs(order), *angles)) * (math.sqrt(2) if order else 1)
            for level, order in orders
        ]
    )
