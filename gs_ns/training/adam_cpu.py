"""Adam on a CPU, in one pass over memory. The rows that the gradient lacks are filled in only in cache."""

import numpy as np
from torch import Tensor

from gs_ns.gaussians import MAX_SH_DEGREE
from gs_ns.raster.contract import Rows
from gs_ns.training.adam_constants import BETA1, BETA2, LARGEST_GRADIENT
from ns_common.native.addressing import load, load_first, prefetch, stack, store, store_first
from ns_common.native.kernel import inline, jobs_for, parallel
from ns_common.native.simd import LANES, Vec, fill, sqrt, where

_BLOCK = 64
"""The rows whose gradient is made dense at a time. So many stay in the fastest cache."""
_JOB_SIZE = 64 * _BLOCK
"""The rows that a thread takes at a time."""
_BLOCK_SIZE = _BLOCK * 3 * (MAX_SH_DEGREE + 1) ** 2
"""The numbers in a block of the widest tensor, which is the harmonics'."""
_NARROW = 4
"""Rows of up to this many numbers share SIMD vectors. A lazy step takes wider ones one by one."""
_LOOK_AHEAD = 12
"""How many rows ahead a lazy step prefetches."""
_CACHE_LINE = 16
"""In float32 numbers."""
_NEGLIGIBLE = 1e-34
"""Smaller moments move nothing, and would decay into denormals, which are slow."""


def update_tensor(
    value: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    rows: Rows,
    step_sizes: np.ndarray,
    epsilon: float,
    lazy: bool,
) -> None:
    """Steps one matrix of parameters, as `adam.update_in_torch` does."""
    matrices = (tensor.numpy() for tensor in (value, mean, square, gradient.contiguous()))
    given = np.arange(len(value)) if rows is None else rows.numpy()
    if lazy and value.shape[1] > _NARROW:
        _update_rows(jobs_for(len(given), _JOB_SIZE), *matrices, given, step_sizes, epsilon)
    else:
        _update_blocks(jobs_for(len(value), _JOB_SIZE), *matrices, given, np.tile(step_sizes, _BLOCK), epsilon, lazy)


@inline
def _step(
    value: Vec, mean: Vec, square: Vec, gradient: Vec, size: Vec, epsilon: float, lazy: bool
) -> tuple[Vec, Vec, Vec]:
    """The new value and moments of one SIMD vector of parameters."""
    gradient = where(abs(gradient) < LARGEST_GRADIENT, gradient, 0.0)
    moves = abs(gradient) > (0.0 if lazy else -1.0)
    mean = where(moves, BETA1 * mean + (1 - BETA1) * gradient, mean)
    square = where(moves, BETA2 * square + (1 - BETA2) * gradient * gradient, square)
    value = where(moves, value - size * (mean / (sqrt(square) + epsilon)), value)
    return value, where(abs(mean) > _NEGLIGIBLE, mean, 0.0), where(square > _NEGLIGIBLE, square, 0.0)


@inline
def _first_at_least(rows: np.ndarray, row: int) -> int:
    """The first place in the ascending `rows` that holds `row` or a later one, by binary search."""
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low


@inline
def _step_part(
    matrices: tuple[np.ndarray, np.ndarray, np.ndarray],
    at: int,
    count: int,
    gradient: Vec,
    size: Vec,
    epsilon: float,
    lazy: bool,
) -> None:
    """Steps the `count` numbers from `at`, or one vector of them if they are more."""
    values, means, squares = matrices
    old = load_first(values, at, count), load_first(means, at, count), load_first(squares, at, count)
    value, mean, square = _step(*old, gradient, size, epsilon, lazy)
    store_first(values, at, count, value)
    store_first(means, at, count, mean)
    store_first(squares, at, count, square)


@parallel
def _update_rows(
    job: int,
    values: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    gradients: np.ndarray,
    rows: np.ndarray,
    step_sizes: np.ndarray,
    epsilon: float,
) -> None:
    """A lazy step that visits only the rows that have a gradient."""
    width = values.shape[1]
    for given in range(job * _JOB_SIZE, min((job + 1) * _JOB_SIZE, len(rows))):
        ahead = rows[min(given + _LOOK_AHEAD, len(rows) - 1)] * width
        for at in range(ahead, ahead + width, _CACHE_LINE):
            prefetch(values, at)
            prefetch(means, at)
            prefetch(squares, at)
        for column in range(0, width, LANES):
            left = width - column
            gradient, size = load_first(gradients, given * width + column, left), load_first(step_sizes, column, left)
            _step_part((values, means, squares), rows[given] * width + column, left, gradient, size, epsilon, True)


@parallel
def _update_blocks(
    job: int,
    values: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    gradients: np.ndarray,
    rows: np.ndarray,
    step_sizes: np.ndarray,
    epsilon: float,
    lazy: bool,
) -> None:
    """A step that goes through the matrix block by block, spreading the given gradients into a dense block."""
    count, width = values.shape
    dense = stack(np.float32, 1, _BLOCK_SIZE)
    for at in range(0, _BLOCK * width, LANES):
        store(dense, at, fill(0.0))
    given = _first_at_least(rows, job * _JOB_SIZE)
    for first in range(job * _JOB_SIZE, min((job + 1) * _JOB_SIZE, count), _BLOCK):
        if lazy and (given == len(rows) or rows[given] >= first + _BLOCK):
            continue
        while given < len(rows) and rows[given] < first + _BLOCK:
            for column in range(0, width, LANES):
                part = load_first(gradients, given * width + column, width - column)
                store_first(dense, (rows[given] - first) * width + column, width - column, part)
            given += 1
        size = min(_BLOCK, count - first) * width
        for at in range(0, size, LANES):
            to, left = first * width + at, size - at
            if left >= LANES:
                new = _step(
                    load(values, to),
                    load(means, to),
                    load(squares, to),
                    load(dense, at),
                    load(step_sizes, at),
                    epsilon,
                    lazy,
                )
                store(values, to, new[0])
                store(means, to, new[1])
                store(squares, to, new[2])
            else:
                _step_part((values, means, squares), to, left, load(dense, at), load(step_sizes, at), epsilon, lazy)
            store(dense, at, fill(0.0))
