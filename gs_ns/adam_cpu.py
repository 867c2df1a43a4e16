"""Adam in one pass over memory. The gradient's missing rows are filled in only in cache."""

import numpy as np
from torch import Tensor

from gs_ns.adam import BETAS, LARGEST_GRADIENT
from gs_ns.gaussians import MAX_SH_DEGREE
from gs_ns.raster.contract import Rows
from ns_common.cpu.kernel import inline, jobs_for, parallel
from ns_common.cpu.memory import load, load_first, stack, store, store_first
from ns_common.cpu.simd import LANES, Vec, any_lane, fill, sqrt, where

_BLOCK = 64
_JOB_SIZE = 64 * _BLOCK
_BLOCK_SIZE = _BLOCK * 3 * (MAX_SH_DEGREE + 1) ** 2
_KEEP_MEAN, _KEEP_SQUARE = BETAS
_NEGLIGIBLE = 1e-34
"""Smaller moments move nothing, and would decay into denormals, which are slow."""


def update_tensor(
    value: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    rows: Rows,
    sizes: np.ndarray,
    epsilon: float,
    lazy: bool,
) -> None:
    matrices = (tensor.numpy() for tensor in (value, mean, square, gradient.contiguous()))
    given = np.arange(len(value)) if rows is None else rows.numpy()
    _update(jobs_for(len(value), _JOB_SIZE), *matrices, given, np.tile(sizes, _BLOCK), epsilon, lazy)


@inline
def _step(
    value: Vec, mean: Vec, square: Vec, gradient: Vec, size: Vec, epsilon: float, lazy: bool
) -> tuple[Vec, Vec, Vec]:
    gradient = where(abs(gradient) < LARGEST_GRADIENT, gradient, 0.0)
    moves = abs(gradient) > (0.0 if lazy else -1.0)
    mean = where(moves, _KEEP_MEAN * mean + (1 - _KEEP_MEAN) * gradient, mean)
    square = where(moves, _KEEP_SQUARE * square + (1 - _KEEP_SQUARE) * gradient * gradient, square)
    value = where(moves, value - size * (mean / (sqrt(square) + epsilon)), value)
    return value, where(abs(mean) > _NEGLIGIBLE, mean, 0.0), where(square > _NEGLIGIBLE, square, 0.0)


@inline
def _first_at_least(rows: np.ndarray, row: int) -> int:
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low


@parallel
def _update(
    job: int,
    values: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    gradients: np.ndarray,
    rows: np.ndarray,
    sizes: np.ndarray,
    epsilon: float,
    lazy: bool,
) -> None:
    count, width = values.shape
    columns = gradients.shape[1]
    dense = stack(np.float32, 1, _BLOCK_SIZE)
    for at in range(0, _BLOCK * width, LANES):
        store(dense, at, fill(0.0))
    given = _first_at_least(rows, job * _JOB_SIZE)
    for first in range(job * _JOB_SIZE, min((job + 1) * _JOB_SIZE, count), _BLOCK):
        if lazy and (given == len(rows) or rows[given] >= first + _BLOCK):
            continue
        while given < len(rows) and rows[given] < first + _BLOCK:
            for column in range(0, columns, LANES):
                part = load_first(gradients, given * columns + column, columns - column)
                store_first(dense, (rows[given] - first) * width + column, columns - column, part)
            given += 1
        size = min(_BLOCK, count - first) * width
        for at in range(0, size, LANES):
            to, left = first * width + at, size - at
            if lazy and not any_lane(abs(load(dense, at)) > 0.0):
                pass
            elif left >= LANES:
                new = _step(
                    load(values, to),
                    load(means, to),
                    load(squares, to),
                    load(dense, at),
                    load(sizes, at),
                    epsilon,
                    lazy,
                )
                store(values, to, new[0])
                store(means, to, new[1])
                store(squares, to, new[2])
            else:
                old = load_first(values, to, left), load_first(means, to, left), load_first(squares, to, left)
                new = _step(*old, load(dense, at), load(sizes, at), epsilon, lazy)
                store_first(values, to, left, new[0])
                store_first(means, to, left, new[1])
                store_first(squares, to, left, new[2])
            store(dense, at, fill(0.0))
