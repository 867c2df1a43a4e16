"""Measuring parallax: the part of the motion between two images that no rotation of the camera explains."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from quark_sfm.inputs.images import CameraPrior

_FOCAL_LENGTHS = np.geomspace(0.35, 3.0, 64)
"""The focal lengths to try, in units of the longer side: fields of view from 110° to 19°, in steps of 3.5%."""
_USUAL_FOCAL_LENGTH = 0.8
"""In the same units. It is a phone's main camera, and is assumed where the matches favour no focal length."""
_QUANTILE = 0.8
"""The share of the matches that a rotation must explain. The rest allow for mismatches and passers-by."""
_FITS = 3
"""The rotation is fitted this many times, which is enough to shed the mismatches."""


@dataclass(frozen=True)
class Matches:
    """The pixels at which two images show the same points."""

    first_camera: CameraPrior
    second_camera: CameraPrior
    first_pixels: Float[np.ndarray, "n 2"]
    second_pixels: Float[np.ndarray, "n 2"]


def parallax(matches: Matches) -> float:
    """Returns the error that the best pure rotation leaves, in units of the image's longer side.

    A homography would not do as the test, since it also explains any motion past a flat subject, which has parallax.
    """
    first = _rays(matches.first_camera, matches.first_pixels)
    second = _rays(matches.second_camera, matches.second_pixels)
    weights = np.ones(first.shape[:2])
    for _ in range(_FITS):  # Kabsch's algorithm at each focal length, repeated without the worst matches.
        left, _, right = np.linalg.svd((first * weights[..., None]).transpose(0, 2, 1) @ second)
        errors = np.linalg.norm(first @ (left @ right) - second, axis=2)
        limits = np.quantile(errors, _QUANTILE, axis=1)
        weights = errors <= limits[:, None]
    errors = limits * _FOCAL_LENGTHS
    # A sideways step past a flat subject looks ever more like a turn as the lens gets longer, so it has no best fit.
    best = errors.argmin()
    return float(errors[best] if best < len(errors) - 1 else np.interp(_USUAL_FOCAL_LENGTH, _FOCAL_LENGTHS, errors))


def _rays(camera: CameraPrior, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "focal_lengths n 3"]:
    """Returns the unit direction of each pixel at each of the focal lengths."""
    centred = (pixels - (camera.width / 2, camera.height / 2)) / max(camera.width, camera.height)
    rays = np.ones((len(_FOCAL_LENGTHS), len(pixels), 3))
    rays[..., :2] = centred / _FOCAL_LENGTHS[:, None, None]
    return rays / np.linalg.norm(rays, axis=2, keepdims=True)
