"""The EWA projection of one SIMD vector of Gaussians (equations 5 and 6), and its derivative (appendix A)."""

import math
from typing import NamedTuple

import numpy as np

from gs_ns.raster.contract import BLUR, FRUSTUM_MARGIN, RADIUS_SIGMAS, Options
from ns_common.camera import Camera
from ns_common.native.addressing import gather_rows
from ns_common.native.kernel import inline
from ns_common.native.simd import Vec, Vec3, ceil, exp2, fill, maximum, minimum, sqrt, where

LOG2_E = 1 / math.log(2)

# The rows of `pack_view`'s matrix, after the three of the world-to-camera matrix.
_CENTRE = 3
"""The camera's position."""
_INTRINSICS = 4
"""fx, fy, cx and cy."""
_LIMITS = 5
"""The least and greatest x/z, then y/z, at which the Jacobian is taken."""
_FRAME = 6
"""The image's width and height, the near plane, and whether to antialias."""


def pack_view(camera: Camera, options: Options) -> np.ndarray:
    """Packs all that the kernels need of a camera and the options into one float32 matrix."""
    mx, my = FRUSTUM_MARGIN * camera.width / 2, FRUSTUM_MARGIN * camera.height / 2
    fx, fy, cx, cy = camera.fx, camera.fy, camera.cx, camera.cy
    limits = (-mx - cx) / fx, (camera.width + mx - cx) / fx, (-my - cy) / fy, (camera.height + my - cy) / fy
    rows = (
        *camera.world_to_camera[:3],
        camera.pose[:, 3],
        (fx, fy, cx, cy),
        limits,
        (camera.width, camera.height, options.near, options.antialiased),
    )
    return np.array(rows, np.float32)


class Projection(NamedTuple):
    """Projected Gaussians, with the intermediate values that the backward pass needs."""

    offset: Vec3
    """The vector from the camera to the mean, in the world."""
    depth: Vec
    x: Vec
    y: Vec
    """The projected mean, in pixels."""
    xx: Vec
    xy: Vec
    yy: Vec
    det: Vec
    """The entries of the 2D covariance Σ', with BLUR added, and its determinant."""
    slope: tuple[Vec, Vec]
    """x/z and y/z in the camera's frame."""
    clamped: tuple[Vec, Vec]
    """The slopes within _LIMITS."""
    jacobian: tuple[Vec3, Vec3]
    """The two rows of J·W."""
    axes: tuple[Vec3, Vec3, Vec3]
    """The three columns of R·S."""
    u: Vec3
    v: Vec3
    """The two rows of J·W·R·S."""
    quat: tuple[Vec, Vec, Vec, Vec]
    inverse_norm2: Vec
    """1 over the quaternion's squared length."""


@inline
def dot(a: Vec3, b: Vec3) -> Vec:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec3, b: Vec3) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def scaled(a: Vec3, factor: Vec) -> Vec3:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def add(a: Vec3, b: Vec3) -> Vec3:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def _combine(vectors: tuple[Vec3, Vec3, Vec3], weights: Vec3) -> Vec3:
    return add(add(scaled(vectors[0], weights[0]), scaled(vectors[1], weights[1])), scaled(vectors[2], weights[2]))


@inline
def _row(view: np.ndarray, row: int) -> Vec3:
    return fill(view[row, 0]), fill(view[row, 1]), fill(view[row, 2])


@inline
def exp(x: Vec) -> Vec:
    return exp2(minimum(120.0, maximum(-120.0, x * LOG2_E)))


@inline
def sigmoid(x: Vec) -> Vec:
    return 1.0 / (1.0 + exp(-x))


@inline
def project(
    view: np.ndarray, means: np.ndarray, log_scales: np.ndarray, quats: np.ndarray, rows: np.ndarray
) -> Projection:
    """Projects the Gaussians in `rows`: Σ' = J·W·Σ·Wᵀ·Jᵀ, where Σ = R·S·Sᵀ·Rᵀ."""
    mx, my, mz = gather_rows(means, rows, 0, 3)
    offset = mx - view[_CENTRE, 0], my - view[_CENTRE, 1], mz - view[_CENTRE, 2]
    right, down, forward = _row(view, 0), _row(view, 1), _row(view, 2)
    depth = dot(forward, offset)
    inverse = 1.0 / depth
    slope_x, slope_y = dot(right, offset) * inverse, dot(down, offset) * inverse
    clamped_x = minimum(maximum(slope_x, view[_LIMITS, 0]), view[_LIMITS, 1])
    clamped_y = minimum(maximum(slope_y, view[_LIMITS, 2]), view[_LIMITS, 3])
    jx = scaled(add(right, scaled(forward, -clamped_x)), inverse * view[_INTRINSICS, 0])
    jy = scaled(add(down, scaled(forward, -clamped_y)), inverse * view[_INTRINSICS, 1])

    w, x, y, z = gather_rows(quats, rows, 0, 4)
    inverse_norm2 = 1.0 / (w * w + x * x + y * y + z * z)
    two = 2.0 * inverse_norm2
    sx, sy, sz = gather_rows(log_scales, rows, 0, 3)
    a = scaled((1.0 - two * (y * y + z * z), two * (x * y + w * z), two * (x * z - w * y)), exp(sx))
    b = scaled((two * (x * y - w * z), 1.0 - two * (x * x + z * z), two * (y * z + w * x)), exp(sy))
    c = scaled((two * (x * z + w * y), two * (y * z - w * x), 1.0 - two * (x * x + y * y)), exp(sz))

    u, v = (dot(jx, a), dot(jx, b), dot(jx, c)), (dot(jy, a), dot(jy, b), dot(jy, c))
    uu, vv, normal = dot(u, u), dot(v, v), cross(u, v)
    det = dot(normal, normal) + BLUR * (uu + vv + BLUR)  # xx·yy - xy² would cancel for a long, thin splat.
    return Projection(
        offset,
        depth,
        slope_x * view[_INTRINSICS, 0] + view[_INTRINSICS, 2],
        slope_y * view[_INTRINSICS, 1] + view[_INTRINSICS, 3],
        uu + BLUR,
        dot(u, v),
        vv + BLUR,
        det,
        (slope_x, slope_y),
        (clamped_x, clamped_y),
        (jx, jy),
        (a, b, c),
        u,
        v,
        (w, x, y, z),
        inverse_norm2,
    )


@inline
def _unblurred_det(p: Projection) -> Vec:
    """The determinant of the 2D covariance before BLUR is added."""
    normal = cross(p.u, p.v)
    return maximum(dot(normal, normal), 1e-30)


@inline
def compensated(view: np.ndarray, p: Projection, opacity: Vec) -> Vec:
    """The opacity, lowered in antialiased mode by as much as BLUR widens the splat."""
    return opacity * sqrt(_unblurred_det(p) / p.det) if view[_FRAME, 3] else opacity


@inline
def compensated_backward(view: np.ndarray, p: Projection, d_log_opacity: Vec, d_covariance: Vec3) -> Vec3:
    """Adds the compensation's term to `d_covariance`, which is twice the 2D covariance's gradient.

    That term is the covariance's inverse before the blur, less its inverse after it.
    """
    if not view[_FRAME, 3]:
        return d_covariance
    before = scaled((dot(p.v, p.v), -p.xy, dot(p.u, p.u)), d_log_opacity / _unblurred_det(p))
    return add(d_covariance, add(before, scaled((p.yy, -p.xy, p.xx), -d_log_opacity / p.det)))


@inline
def screen_radius(view: np.ndarray, p: Projection) -> Vec:
    """The radius in whole pixels, or 0 for a Gaussian that is too near, off the screen, or not finite."""
    middle = 0.5 * (p.xx + p.yy)
    radius = ceil(RADIUS_SIGMAS * sqrt(middle + sqrt(maximum(0.01, middle * middle - p.det))))
    across = (p.x + radius > 0.0) & (p.x - radius < view[_FRAME, 0])
    along = (p.y + radius > 0.0) & (p.y - radius < view[_FRAME, 1])
    return where((p.depth >= view[_FRAME, 2]) & across & along & (radius < 1e9), radius, 0.0)


@inline
def project_backward(
    view: np.ndarray, p: Projection, d_x: Vec, d_y: Vec, d_depth: Vec, d_covariance: Vec3
) -> tuple[Vec3, Vec3, tuple[Vec, Vec, Vec, Vec], Vec3]:
    """The gradients of the mean, log scale and quaternion, and of a rotation of the Gaussian about the camera.

    `d_covariance` is twice the gradient of the 2D covariance's entries xx, xy and yy.
    """
    d_xx, d_xy, d_yy = d_covariance
    d_u, d_v = add(scaled(p.u, d_xx), scaled(p.v, d_xy)), add(scaled(p.u, d_xy), scaled(p.v, d_yy))
    d_log_scale = (
        d_u[0] * p.u[0] + d_v[0] * p.v[0],
        d_u[1] * p.u[1] + d_v[1] * p.v[1],
        d_u[2] * p.u[2] + d_v[2] * p.v[2],
    )

    jx, jy = p.jacobian
    d_jx, d_jy = _combine(p.axes, d_u), _combine(p.axes, d_v)
    # A small rotation ω changes the loss by torque·ω, and the quaternion by ω·q/2.
    torque = add(cross(d_jx, jx), cross(d_jy, jy))
    tx, ty, tz = scaled(torque, 2.0 * p.inverse_norm2)
    w, x, y, z = p.quat
    d_quat = -(tx * x + ty * y + tz * z), tx * w + ty * z - tz * y, ty * w + tz * x - tx * z, tz * w + tx * y - ty * x

    forward, inverse = _row(view, 2), 1.0 / p.depth
    d_slope_x = view[_INTRINSICS, 0] * (d_x - where(p.slope[0] == p.clamped[0], dot(d_jx, forward) * inverse, 0.0))
    d_slope_y = view[_INTRINSICS, 1] * (d_y - where(p.slope[1] == p.clamped[1], dot(d_jy, forward) * inverse, 0.0))
    d_z = d_depth - inverse * (d_slope_x * p.slope[0] + d_slope_y * p.slope[1] + dot(d_jx, jx) + dot(d_jy, jy))
    d_mean = _combine((_row(view, 0), _row(view, 1), forward), (d_slope_x * inverse, d_slope_y * inverse, d_z))
    return d_mean, d_log_scale, d_quat, add(torque, cross(p.offset, d_mean))
