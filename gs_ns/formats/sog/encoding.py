"""How a SOG encodes positions and rotations, in both directions."""

import math

import numpy as np
from jaxtyping import Float, Int

from gs_ns.formats.arrays import as_bytes

META = "meta.json"
"""The file that describes the images, inside the zip or in a folder with them."""
PALETTE_ENTRIES_PER_ROW = 64
"""In the image of the harmonics' palette, where an entry takes a pixel for each coefficient."""
_LARGEST_CODE = 65_535
"""A coordinate has 16 bits."""
_FIRST_TAG = 252
"""A rotation's alpha is this plus the index of its quaternion's largest component."""
_STORED_COMPONENTS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])
"""The three components of a quaternion that are stored, for each largest one."""


def encode_positions(means: Float[np.ndarray, "n 3"]) -> tuple[Int[np.ndarray, "n 3"], np.ndarray, np.ndarray]:
    """Returns codes that are evenly spaced in the signed log of each coordinate, and the bounds of those logs."""
    logs = np.sign(means) * np.log1p(np.abs(means.astype(np.float64)))
    low, high = logs.min(0), logs.max(0)
    return np.rint((logs - low) / np.maximum(high - low, 1e-30) * _LARGEST_CODE).astype(np.uint16), low, high


def decode_positions(codes: np.ndarray, low: np.ndarray, high: np.ndarray) -> Float[np.ndarray, "n 3"]:
    logs = low + (high - low) * codes / _LARGEST_CODE
    return np.sign(logs) * np.expm1(np.abs(logs))


def encode_rotations(quats: Float[np.ndarray, "n 4"]) -> Int[np.ndarray, "n 4"]:
    """Returns pixels that hold the three smallest components of each unit quaternion, and a tag for the largest."""
    largest = np.abs(quats).argmax(1)
    signs = np.sign(quats[np.arange(len(quats)), largest, None])
    others = np.take_along_axis(quats, _STORED_COMPONENTS[largest], 1) * signs
    return np.column_stack([as_bytes((others / math.sqrt(2) + 0.5) * 255), _FIRST_TAG + largest])


def decode_rotations(pixels: Int[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
    others = (pixels[:, :3] / 255 - 0.5) * math.sqrt(2)
    quats = np.sqrt((1 - np.square(others).sum(1, keepdims=True)).clip(min=0)).repeat(4, 1)
    np.put_along_axis(quats, _STORED_COMPONENTS[pixels[:, 3] - _FIRST_TAG], others, 1)
    return quats
