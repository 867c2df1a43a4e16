"""L1 + D-SSIM and its gradient in three passes over bands of rows.

Planes are padded to whole vectors, with zero weight in the padding. Each blur runs down the columns into a
line that has a vector of zeros at either end, then along that line.
"""

import numpy as np
import torch
from torch import Tensor

from ns_common.capture.photo import Photo
from ns_common.image.metrics import SSIM_C1, SSIM_C2, SSIM_RADIUS, SSIM_WINDOW, Image
from ns_common.native.addressing import load, stack, store, store_first, store_sums
from ns_common.native.kernel import inline, jobs_for, parallel
from ns_common.native.simd import LANES, Vec, fill, where
from ns_common.native.workspace import Workspace
from ns_common.rendering import Colour

_BAND = 16
"""One job takes so many rows. Their windows overlap, so most of what it reads is already in the cache."""
_TO_UNIT = np.float32(1 / 255)
"""This takes a byte to a colour from 0 to 1, in 32 bits so that the kernel's arithmetic stays in them."""


def fused(
    image: Image, photo: Photo, background: Colour, ssim_weight: float, workspace: Workspace
) -> tuple[Tensor, Image]:
    """Computes the loss and its gradient. The gradient lives in `workspace`, until the next call."""
    _, height, width = image.shape
    if photo.pixels.shape[:2] != (height, width):
        raise ValueError(f"The image is {width}×{height}, but the photo's shape is {tuple(photo.pixels.shape)}.")
    padded, bands = jobs_for(width, LANES) * LANES, jobs_for(height, _BAND)
    weights = workspace.array("loss_weights", height, padded)
    weights[:, :width], weights[:, width:] = 1 if photo.mask is None else photo.mask.numpy(), 0
    count = 3 * (height * width if photo.mask is None else max(1, int(photo.mask.sum())))

    x, y = workspace.array("loss_images", 2, 3, height, padded)
    colour, pixels = np.ascontiguousarray(image.numpy(force=True), np.float32), photo.pixels.contiguous().numpy()
    _prepare(bands, colour, pixels, np.array(background, np.float32), weights, x, y)

    lines = np.zeros((bands, 4, padded + 2 * LANES), np.float32)
    partials = workspace.array("loss_partials", 3, 3, height, padded)
    sums = np.empty((bands, 2))
    _compare(bands, x, y, weights, lines, partials, sums)

    gradient = workspace.array("loss_gradient", 3, height, width)
    _backward(bands, x, y, weights, partials, lines, (1 - ssim_weight) / count, ssim_weight / count, gradient)
    l1, similarity = sums.sum(0) / count
    return torch.tensor((1 - ssim_weight) * l1 + ssim_weight * (1 - similarity)), torch.from_numpy(gradient)


@inline
def _rows(band: int, weights: np.ndarray) -> range:
    return range(band * _BAND, min((band + 1) * _BAND, len(weights)))


@inline
def _taps(row: int, weights: np.ndarray) -> range:
    """Gives the window's offsets from this row that stay inside the image."""
    return range(max(-SSIM_RADIUS, -row), min(SSIM_RADIUS + 1, len(weights) - row))


@inline
def _blurred_along(line: np.ndarray, column: int) -> Vec:
    """Blurs a padded line, for the vector of pixels that starts at `column`."""
    total = load(line, LANES + column) * SSIM_WINDOW[SSIM_RADIUS]
    for tap in range(1, SSIM_RADIUS + 1):
        total += (load(line, LANES + column - tap) + load(line, LANES + column + tap)) * SSIM_WINDOW[SSIM_RADIUS + tap]
    return total


@parallel
def _prepare(
    band: int,
    image: np.ndarray,
    pixels: np.ndarray,
    background: np.ndarray,
    weights: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
) -> None:
    """Writes the masked image to `x`, and the masked photo, over the background, to `y`."""
    _, width, channels = pixels.shape
    for row in _rows(band, weights):
        for channel in range(3):
            rendered, target, weight = x[channel, row], y[channel, row], weights[row]
            for column in range(width):
                rendered[column] = image[channel, row, column] * weight[column]
            for column in range(width):
                value = pixels[row, column, channel] * _TO_UNIT
                if channels == 4:
                    value = background[channel] + (value - background[channel]) * (pixels[row, column, 3] * _TO_UNIT)
                target[column] = value * weight[column]
            rendered[width:] = 0
            target[width:] = 0


@parallel
def _compare(
    band: int,
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    lines: np.ndarray,
    partials: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sums |x - y| and SSIM, and writes SSIM's derivatives by the local means of x, x² and x·y."""
    padded, line = weights.shape[1], lines[band]
    l1 = similarity = fill(0.0)
    for channel in range(3):
        for row in _rows(band, weights):
            for column in range(0, padded, LANES):
                mean_x = mean_y = squares = product = fill(0.0)
                for tap in _taps(row, weights):
                    at = (row + tap) * padded + column
                    a, b = load(x[channel], at), load(y[channel], at)
                    wa, wb = a * SSIM_WINDOW[SSIM_RADIUS + tap], b * SSIM_WINDOW[SSIM_RADIUS + tap]
                    mean_x, mean_y, product = mean_x + wa, mean_y + wb, product + wa * b
                    squares += wa * a + wb * b
                for index, value in (0, mean_x), (1, mean_y), (2, squares), (3, product):
                    store(line[index], LANES + column, value)
            for column in range(0, padded, LANES):
                at = row * padded + column
                mean_x, mean_y = _blurred_along(line[0], column), _blurred_along(line[1], column)
                mean_product, mean_squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
                luminance = 2.0 * mean_product + SSIM_C1
                structure = 2.0 * (_blurred_along(line[3], column) - mean_product) + SSIM_C2
                per_luminance = 1.0 / (mean_squares + SSIM_C1)
                per_structure = 1.0 / (_blurred_along(line[2], column) - mean_squares + SSIM_C2)
                scale = load(weights, at) * per_luminance * per_structure
                value = luminance * structure * scale
                similarity += value
                l1 += abs(load(x[channel], at) - load(y[channel], at))
                d_mean = mean_y * (structure - luminance) * scale - mean_x * value * (per_luminance - per_structure)
                store(partials[channel, 0], at, 2.0 * d_mean)
                store(partials[channel, 1], at, -value * per_structure)
                store(partials[channel, 2], at, 2.0 * luminance * scale)
    totals = stack(np.float32, 1, LANES)
    store_sums(totals, 0, (l1, similarity))
    sums[band, 0], sums[band, 1] = totals[0, 0], totals[0, 1]


@parallel
def _backward(
    band: int,
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    partials: np.ndarray,
    lines: np.ndarray,
    l1_scale: float,
    ssim_scale: float,
    gradient: np.ndarray,
) -> None:
    """Blurs the derivatives back onto the pixels, and adds L1's."""
    padded, width, line = weights.shape[1], gradient.shape[2], lines[band]
    for channel in range(3):
        for row in _rows(band, weights):
            for column in range(0, padded, LANES):
                d_mean = d_square = d_product = fill(0.0)
                for tap in _taps(row, weights):
                    at, weight = (row + tap) * padded + column, SSIM_WINDOW[SSIM_RADIUS + tap]
                    d_mean += load(partials[channel, 0], at) * weight
                    d_square += load(partials[channel, 1], at) * weight
                    d_product += load(partials[channel, 2], at) * weight
                for index, value in (0, d_mean), (1, d_square), (2, d_product):
                    store(line[index], LANES + column, value)
            for column in range(0, padded, LANES):
                at = row * padded + column
                a, b = load(x[channel], at), load(y[channel], at)
                d_ssim = (
                    _blurred_along(line[0], column)
                    + 2.0 * a * _blurred_along(line[1], column)
                    + b * _blurred_along(line[2], column)
                )
                d_l1 = where(a > b, l1_scale, where(a < b, -l1_scale, 0.0))
                value = (d_l1 - ssim_scale * d_ssim) * load(weights, at)
                store_first(gradient[channel], row * width + column, width - column, value)
