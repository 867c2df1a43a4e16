"""The rasterizer's slow twin: gsplat's PyTorch projection and SH, then a plain blend of one splat at a time."""

from functools import partial

import numpy as np
import torch
from gsplat.cuda import _torch_impl as gsplat_torch
from scipy.spatial.transform import Rotation

from gs_ns.gaussians import Gaussians
from ns_common.camera import Camera


def rasterization(
    means, quats, scales, opacities, colors, viewmats, Ks, width, height,
    near_plane, eps2d, sh_degree, packed, tile_size, backgrounds, render_mode, rasterize_mode, absgrad,
):  # fmt: skip
    """Stands in for `gsplat.rasterization`, in the precision of its inputs.

    `meta["decided"]` is False at pixels so near a cut-off that float32 may fall on its other side.
    """
    assert not packed and render_mode in ("RGB", "RGB+ED")
    covariances, _ = gsplat_torch._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    radii, means2d, depths, conics, compensation = gsplat_torch._fully_fused_projection(
        means, covariances, viewmats, Ks, width, height, eps2d=eps2d, near_plane=near_plane, calc_compensations=True
    )
    opacities = opacities * compensation[0] if rasterize_mode == "antialiased" else opacities
    directions = means - viewmats[0].inverse()[:3, 3]
    colours = (gsplat_torch._spherical_harmonics(sh_degree, directions, colors) + 0.5).clamp(min=0)
    values = torch.cat([colours, depths[0, :, None]], 1)

    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    pixels = torch.stack([x, y], -1).to(means)
    tiles = (pixels / tile_size).floor()
    image, transmittance = means.new_zeros(height, width, 4), means.new_ones(height, width)
    ended = torch.zeros(height, width, dtype=torch.bool)
    decided, means2d.absgrad = ~ended, torch.zeros_like(means2d)
    for i in depths[0].argsort(stable=True):
        if radii[0, i] == 0:
            continue
        centre, (a, b, c) = means2d[0, i], conics[0, i]
        low, high = ((centre - radii[0, i]) / tile_size).floor(), ((centre + radii[0, i]) / tile_size).ceil()
        offsets = pixels - centre
        if absgrad:
            offsets.register_hook(partial(add_absolute, means2d.absgrad[0, i]))
        dx, dy = offsets.unbind(-1)
        alpha = (opacities[i] * torch.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)).clamp(max=0.999)
        decided &= ended | ((alpha * 255 - 1).abs() > 1e-4) & ((transmittance * (1 - alpha) * 1e4 - 1).abs() > 1e-4)
        alpha = alpha * (((tiles >= low) & (tiles < high)).all(-1) & (alpha >= 1 / 255))
        ended = ended | (transmittance * (1 - alpha) <= 1e-4)
        alpha = alpha * ~ended
        image = image + (alpha * transmittance)[..., None] * values[i]
        transmittance = transmittance * (1 - alpha)
    alpha = (1 - transmittance)[..., None]
    behind = 0 if backgrounds is None else transmittance[..., None] * backgrounds[0]
    image = torch.cat([image[..., :3] + behind, image[..., 3:] / alpha.clamp(min=1e-10)], -1)
    return (
        image[None, ..., : 3 + (render_mode != "RGB")],
        alpha[None],
        {"means2d": means2d, "radii": radii, "decided": decided},
    )


def add_absolute(total, gradient):
    total += gradient.abs().sum((0, 1))


def random_scene(seed, count=150, degree=3):
    """An off-centre camera with an odd image, and Gaussians all round it: small, huge, faint and opaque."""
    rng = np.random.default_rng(seed)
    width, height = (int(size) for size in rng.integers(17, 90, 2))
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)
    fx, fy, cx, cy = *rng.uniform(40, 70, 2), width * rng.uniform(0.3, 0.7), height * rng.uniform(0.3, 0.7)
    local = rng.uniform((-2.5, -2.5, -0.5), (2.5, 2.5, 5), (count, 3))
    arrays = (
        local @ pose[:3, :3].T + pose[:3, 3],
        rng.normal(-2.0, 0.8, (count, 1)) + rng.normal(0, 0.6, (count, 3)),
        rng.normal(size=(count, 4)),
        rng.normal(1, 4, count),
        rng.normal(0, 0.6, (count, (degree + 1) ** 2, 3)),
    )
    gaussians = Gaussians(*(torch.tensor(array, dtype=torch.float32) for array in arrays))
    return gaussians, Camera(pose, fx, fy, cx, cy, width, height)
