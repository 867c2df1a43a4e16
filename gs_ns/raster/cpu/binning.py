"""Lists the splats of each tile, nearest first. Ties keep the Gaussians' order."""

from dataclasses import dataclass

import numpy as np

from gs_ns.raster.cpu.layout import DEPTH, FIRST_PAIR, ROW_BITS, tile_box
from ns_common.errors import UserError
from ns_common.native.addressing import stack
from ns_common.native.kernel import inline, jobs_for, parallel
from ns_common.native.workspace import Workspace

_JOB_SIZE = 8192
"""The splats that a thread takes at a time. Each job has a count for every tile, so jobs are large."""
_DIGIT_BITS = 8
"""The bits of depth that one pass of the radix sort orders. Its 256 counters stay in the fastest cache."""
_DIGITS = 32 // _DIGIT_BITS
_RADIX = 1 << _DIGIT_BITS
_MAX_PAIRS = 2**31 - 1
"""A pair's number must fit the int32 in a splat's FIRST_PAIR."""


@dataclass(frozen=True)
class Bins:
    """The splats of every tile, in depth order."""

    keys: np.ndarray
    """Every pair's sort key, tile after tile."""
    starts: np.ndarray
    """Where each tile's keys start, and the last one's end."""
    first_pairs: np.ndarray
    """The number of each splat's first pair, and the count of pairs."""


def bin_splats(splats: np.ndarray, count: int, columns: int, tiles: int, workspace: Workspace) -> Bins:
    """Bins the first `count` splats, and fills in their FIRST_PAIR."""
    jobs = jobs_for(count, _JOB_SIZE)
    counts = np.zeros((jobs, tiles), np.int64)
    _count(jobs, splats[:count], columns, counts)
    starts = np.concatenate([[0], counts.sum(0).cumsum()])
    pairs = int(starts[-1])
    if pairs > _MAX_PAIRS:
        raise UserError(
            "This view has more splats in its tiles than the CPU rasterizer can count. Use a smaller image."
        )
    cursors = counts.cumsum(0) - counts + starts[:-1]
    per_job = counts.sum(1)
    keys = workspace.array("keys", pairs, dtype=np.int64)
    first_pairs = workspace.array("first_pairs", len(splats) + 1, dtype=np.int64)
    first_pairs[count:] = pairs
    _place(jobs, splats[:count], splats.view(np.int32), columns, cursors, per_job.cumsum() - per_job, keys, first_pairs)
    _sort(tiles, starts, keys, workspace.array("spare_keys", pairs, dtype=np.int64))
    return Bins(keys, starts, first_pairs)


@inline
def _rows(job: int, splats: np.ndarray) -> range:
    return range(job * _JOB_SIZE, min((job + 1) * _JOB_SIZE, len(splats)))


@parallel
def _count(job: int, splats: np.ndarray, columns: int, counts: np.ndarray) -> None:
    """Counts the job's splats in each tile."""
    for row in _rows(job, splats):
        left, top, right, bottom = tile_box(splats, row)
        for y in range(top, bottom):
            for x in range(left, right):
                counts[job, y * columns + x] += 1


@parallel
def _place(
    job: int,
    splats: np.ndarray,
    splat_bits: np.ndarray,
    columns: int,
    cursors: np.ndarray,
    job_pairs: np.ndarray,
    keys: np.ndarray,
    first_pairs: np.ndarray,
) -> None:
    """Writes the key of each of the job's pairs into its tile's list, and numbers the pairs."""
    pair = job_pairs[job]
    for row in _rows(job, splats):
        left, top, right, bottom = tile_box(splats, row)
        first_pairs[row] = splat_bits[row, FIRST_PAIR] = pair
        pair += (right - left) * (bottom - top)
        key = np.int64(splat_bits[row, DEPTH]) << ROW_BITS | row  # Positive floats sort as their bits do.
        for y in range(top, bottom):
            for x in range(left, right):
                keys[cursors[job, y * columns + x]] = key
                cursors[job, y * columns + x] += 1


@inline
def _digit(key: int, place: int) -> int:
    return key >> (ROW_BITS + place * _DIGIT_BITS) & (_RADIX - 1)


@parallel
def _sort(tile: int, starts: np.ndarray, keys: np.ndarray, spare: np.ndarray) -> None:
    """Sorts one tile's keys by depth, with a stable radix sort. An even number of passes leaves them in `keys`."""
    source, target = keys[starts[tile] : starts[tile + 1]], spare[starts[tile] : starts[tile + 1]]
    cursors = stack(np.uint32, _DIGITS, _RADIX)
    cursors[:] = 0
    for key in source:
        for place in range(_DIGITS):
            cursors[place, _digit(key, place)] += 1
    for place in range(_DIGITS):
        total = 0
        for digit in range(_RADIX):
            cursors[place, digit], total = total, total + cursors[place, digit]
        for key in source:
            digit = _digit(key, place)
            at = cursors[place, digit]
            target[at], cursors[place, digit] = key, at + 1
        source, target = target, source
