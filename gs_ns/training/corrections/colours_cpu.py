"""Slicing a bilateral grid on a CPU. It is first interpolated to a slab for each row of pixels, which is a job."""

import numpy as np
import torch
from torch import Tensor

from gs_ns.training.corrections.grid import AFFINE, LUMA, Backward, Grid
from ns_common.image.metrics import Image
from ns_common.native.addressing import stack
from ns_common.native.kernel import inline, parallel

_LUMA = np.array(LUMA, np.float32)


def mapped(image: Image, grid: Grid) -> tuple[Image, Backward]:
    """The image with each pixel's colour map applied, and the backward pass of that."""
    down = len(grid)
    shares = (1 - (torch.linspace(0, down - 1, image.shape[1])[:, None] - torch.arange(down)).abs()).clamp(min=0)
    slabs, pixels = torch.tensordot(shares, grid, 1), image.contiguous().numpy()
    result = np.empty_like(pixels)
    _forward(len(slabs), slabs.numpy(), pixels, result)

    def backward(gradient: Image) -> tuple[Image, Tensor]:
        d_image, d_slabs = torch.empty(pixels.shape), torch.zeros_like(slabs)
        _backward(len(slabs), slabs.numpy(), pixels, gradient.contiguous().numpy(), d_image.numpy(), d_slabs.numpy())
        return d_image, torch.tensordot(shares.T, d_slabs, 1)

    return torch.from_numpy(result), backward


@inline
def _between(position: float, cells: int) -> tuple[int, np.float32]:
    """The cell before a position from 0 to 1, and the share of the next. NaN counts as 0."""
    scaled = np.float32(min(position, 1) if position > 0 else 0) * np.float32(cells - 1)
    cell = min(int(scaled), cells - 2)
    return cell, scaled - np.float32(cell)


@inline
def _luma(image: np.ndarray, y: int, x: int) -> float:
    return _LUMA[0] * image[0, y, x] + _LUMA[1] * image[1, y, x] + _LUMA[2] * image[2, y, x]


@inline
def _look_up(
    slab: np.ndarray, image: np.ndarray, y: int, x: int, found: np.ndarray
) -> tuple[int, np.float32, int, np.float32]:
    """Writes the pixel's map, and its slope in brightness, as two rows."""
    column, across = _between(x / max(1, image.shape[2] - 1), slab.shape[0])
    level, up = _between(_luma(image, y, x), slab.shape[1])
    for k in range(AFFINE):
        low = slab[column, level, k] + across * (slab[column + 1, level, k] - slab[column, level, k])
        high = slab[column, level + 1, k] + across * (slab[column + 1, level + 1, k] - slab[column, level + 1, k])
        found[0, k], found[1, k] = low + up * (high - low), high - low
    return column, across, level, up


@inline
def _applied(affine: np.ndarray, channel: int, image: np.ndarray, y: int, x: int) -> float:
    """One channel of what an affine map adds to a pixel."""
    at = 4 * channel
    return (
        affine[at] * image[0, y, x] + affine[at + 1] * image[1, y, x] + affine[at + 2] * image[2, y, x] + affine[at + 3]
    )


@parallel
def _forward(y: int, slabs: np.ndarray, image: np.ndarray, result: np.ndarray) -> None:
    found = stack(np.float32, 2, AFFINE)
    for x in range(image.shape[2]):
        _look_up(slabs[y], image, y, x, found)
        for channel in range(3):
            result[channel, y, x] = image[channel, y, x] + _applied(found[0], channel, image, y, x)


@parallel
def _backward(
    y: int, slabs: np.ndarray, image: np.ndarray, gradient: np.ndarray, d_image: np.ndarray, d_slabs: np.ndarray
) -> None:
    found, d_map, one = stack(np.float32, 2, AFFINE), stack(np.float32, 3, 4), np.float32(1)
    for x in range(image.shape[2]):
        column, across, level, up = _look_up(slabs[y], image, y, x, found)
        d_luma = np.float32(0)
        for channel in range(3):
            d_luma += gradient[channel, y, x] * _applied(found[1], channel, image, y, x)
            for source in range(4):
                d_map[channel, source] = gradient[channel, y, x] * (image[source, y, x] if source < 3 else one)
        d_luma *= np.float32(slabs.shape[2] - 1 if 0 < _luma(image, y, x) < 1 else 0)
        for source in range(3):
            total = gradient[source, y, x] + d_luma * _LUMA[source]
            for channel in range(3):
                total += gradient[channel, y, x] * found[0, 4 * channel + source]
            d_image[source, y, x] = total
        for right in range(2):
            for above in range(2):
                share = (across if right else one - across) * (up if above else one - up)
                for k in range(AFFINE):
                    d_slabs[y, column + right, level + above, k] += share * d_map[k // 4, k % 4]
