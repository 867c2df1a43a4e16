"""Colour from real spherical harmonics, for one SIMD vector of Gaussians, and its derivative.

`sh` has a row for each Gaussian, with red, green and blue for each coefficient in turn.
"""

from math import pi, sqrt

import numpy as np

from gs_ns.gaussians import MAX_SH_DEGREE, SH_DC
from gs_ns.raster.cpu.projection import add, dot, scaled
from ns_common.native import simd
from ns_common.native.addressing import gather_rows, load, stack, store, store_rows
from ns_common.native.kernel import inline
from ns_common.native.simd import LANES, Vec3, fill, maximum, where

_COEFFICIENTS = (MAX_SH_DEGREE + 1) ** 2

# Each harmonic is its constant here times its polynomial in `_basis`.
_CONSTANTS = np.array(
    [SH_DC]
    + [sign * sqrt(3 / pi) / 2 for sign in (-1, 1, -1)]
    + [sign * sqrt(n / pi) / 4 for sign, n in ((1, 60), (-1, 60), (1, 5), (-1, 60), (1, 15))]
    + [sign * sqrt(n / pi) / 8 for sign, n in ((-1, 70), (1, 1680), (-1, 42), (1, 28), (-1, 42), (1, 420), (-1, 70))],
    np.float32,
)


@inline
def _basis(direction: Vec3, out: np.ndarray) -> None:
    """Writes the value of each harmonic in a unit direction."""
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    # fmt: off
    polynomials = (
        fill(1.0),
        y, z, x,
        x * y, y * z, 3.0 * zz - 1.0, x * z, xx - yy,
        y * (3.0 * xx - yy), x * y * z, y * (5.0 * zz - 1.0), z * (5.0 * zz - 3.0),
        x * (5.0 * zz - 1.0), z * (xx - yy), x * (xx - 3.0 * yy),
    )
    # fmt: on
    for k in range(_COEFFICIENTS):
        store(out, k * LANES, polynomials[k] * _CONSTANTS[k])


@inline
def _basis_backward(direction: Vec3, d_basis: np.ndarray) -> Vec3:
    """The gradient of the direction, given that of each harmonic's value."""

    def d(k: int) -> simd.Vec:
        return load(d_basis, k * LANES) * _CONSTANTS[k]

    x, y, z = direction
    xy, xz, yz, squares, zonal = x * y, x * z, y * z, x * x - y * y, 5.0 * z * z - 1.0
    d_x = d(3) + d(4) * y + d(7) * z + 2.0 * d(8) * x
    d_y = d(1) + d(4) * x + d(5) * z - 2.0 * d(8) * y
    d_z = d(2) + d(5) * y + 6.0 * d(6) * z + d(7) * x
    d_x += 6.0 * d(9) * xy + d(10) * yz + d(13) * zonal + 2.0 * d(14) * xz + 3.0 * d(15) * squares
    d_y += 3.0 * d(9) * squares + d(10) * xz + d(11) * zonal - 2.0 * d(14) * yz - 6.0 * d(15) * xy
    d_z += d(10) * xy + 10.0 * d(11) * yz + 3.0 * d(12) * zonal + 10.0 * d(13) * xz + d(14) * squares
    return d_x, d_y, d_z


@inline
def shade(sh: np.ndarray, rows: np.ndarray, offset: Vec3) -> Vec3:
    """The colour of each Gaussian in `rows`, seen along `offset`, which runs from the camera to its mean."""
    basis = stack(np.float32, _COEFFICIENTS, LANES)
    _basis(scaled(offset, 1.0 / simd.sqrt(dot(offset, offset))), basis)
    colour = fill(0.5), fill(0.5), fill(0.5)
    for k in range(sh.shape[1] // 3):
        colour = add(colour, scaled(gather_rows(sh, rows, 3 * k, 3), load(basis, k * LANES)))
    return maximum(colour[0], 0.0), maximum(colour[1], 0.0), maximum(colour[2], 0.0)


@inline
def shade_backward(
    sh: np.ndarray, rows: np.ndarray, offset: Vec3, colour: Vec3, d_colour: Vec3, d_sh: np.ndarray, first: int
) -> Vec3:
    """Writes LANES rows of `d_sh` from `first`, and returns the gradient of `offset`."""
    d_colour = (
        where(colour[0] > 0.0, d_colour[0], 0.0),
        where(colour[1] > 0.0, d_colour[1], 0.0),
        where(colour[2] > 0.0, d_colour[2], 0.0),
    )
    inverse_length = 1.0 / simd.sqrt(dot(offset, offset))
    direction = scaled(offset, inverse_length)
    basis, d_basis = stack(np.float32, _COEFFICIENTS, LANES), stack(np.float32, _COEFFICIENTS, LANES)
    _basis(direction, basis)
    for k in range(_COEFFICIENTS):
        store(d_basis, k * LANES, fill(0.0))
    for k in range(d_sh.shape[1] // 3):
        store_rows(d_sh, first, 3 * k, scaled(d_colour, load(basis, k * LANES)))
        store(d_basis, k * LANES, dot(d_colour, gather_rows(sh, rows, 3 * k, 3)))
    d_direction = _basis_backward(direction, d_basis)
    return scaled(add(d_direction, scaled(direction, -dot(direction, d_direction))), inverse_length)
