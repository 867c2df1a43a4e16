"""The CPU rasterizer, which is Algorithm 2 of the paper.

The forward pass culls and projects the Gaussians (`preprocess`), sorts the splats into tiles (`binning`), and blends
each tile (`blend`). The backward pass goes through `blend_backward` and then `preprocess` again.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import Backward, Gradients, Options
from gs_ns.raster.cpu.binning import bin_splats
from gs_ns.raster.cpu.blend import blend
from gs_ns.raster.cpu.blend_backward import blend_backward
from gs_ns.raster.cpu.layout import ALPHA_PLANE, DEPTH_PLANE, MOMENTS_SIZE, PLANES, SPLAT_SIZE, TILE_HEIGHT, TILE_WIDTH
from gs_ns.raster.cpu.preprocess import JOB_SIZE, cull, to_splats, to_splats_backward
from gs_ns.raster.cpu.projection import pack_view
from ns_common.camera import Camera
from ns_common.native.kernel import jobs_for
from ns_common.native.simd import LANES
from ns_common.native.workspace import Workspace
from ns_common.rendering import Colour, Rendering


def rasterize(
    gaussians: Gaussians, camera: Camera, background: Colour, options: Options, workspace: Workspace
) -> tuple[Rendering, Backward]:
    """Draws the Gaussians. The rendering and the gradients lie in `workspace`."""
    view = pack_view(camera, options)
    parameters = [_matrix(tensor) for tensor in gaussians]

    all_radii = workspace.array("all_radii", len(gaussians))
    cull(jobs_for(len(gaussians), JOB_SIZE), view, *parameters[:3], all_radii)
    rows = np.flatnonzero(all_radii > 0)
    count = len(rows)
    visible = _padded(rows)
    jobs = jobs_for(count, JOB_SIZE)

    splats, radii = workspace.array("splats", len(visible), SPLAT_SIZE), workspace.array("radii", len(visible))
    to_splats(jobs, view, *parameters, visible, camera.width, camera.height, splats, radii)

    columns = jobs_for(camera.width, TILE_WIDTH)
    tiles = columns * jobs_for(camera.height, TILE_HEIGHT)
    bins = bin_splats(splats, count, columns, tiles, workspace)

    image = workspace.array("image", PLANES, camera.height, camera.width)
    touched = workspace.array("touched", len(bins.keys), dtype=np.int64)
    blend(tiles, splats, bins.keys, bins.starts, np.array(background, np.float32), image, touched)
    planes = torch.from_numpy(image)

    def backward(colour: Tensor, alpha: Tensor | None = None, depth: Tensor | None = None) -> Gradients:
        d_planes = colour
        if alpha is not None or depth is not None:
            extra = [torch.zeros_like(colour[0]) if plane is None else plane for plane in (alpha, depth)]
            d_planes = torch.stack([*colour, *extra])
        moments = workspace.array("moments", len(bins.keys), MOMENTS_SIZE)
        drawn = workspace.array("drawn", len(bins.keys), dtype=np.uint8)
        drawn[:] = 0
        shown, absolute = np.zeros(count, np.bool_), options.absolute_screen_gradient
        d_image = np.ascontiguousarray(d_planes.numpy(force=True), np.float32)
        lists = bins.keys, bins.starts, touched
        blend_backward(tiles, splats, splats.view(np.int32), *lists, image, d_image, moments, drawn, shown, absolute)

        chosen = np.flatnonzero(shown)
        shown_count, chosen = len(chosen), _padded(chosen)
        shapes = [*(like.shape[1:] for like in gaussians), (2,), (3,)]
        outputs = [workspace.array(f"d_{i}", len(chosen), math.prod(shape)) for i, shape in enumerate(shapes)]
        shown_rows, pairs = rows[chosen], (splats, bins.first_pairs, drawn, moments)
        d_rotation = outputs[-1] if options.camera_gradient else outputs[-1][:0]
        to_splats_backward(
            jobs_for(shown_count, JOB_SIZE),
            view,
            *parameters,
            shown_rows,
            chosen,
            *pairs,
            *outputs[:-1],
            d_rotation,
            absolute,
        )
        *d_parameters, screen, rotations = (
            torch.from_numpy(array[:shown_count].reshape(shown_count, *shape))
            for array, shape in zip(outputs, shapes, strict=True)
        )
        return Gradients(
            torch.from_numpy(shown_rows[:shown_count]),
            Gaussians(*d_parameters),
            screen,
            torch.from_numpy(rows),
            torch.from_numpy(radii[:count]),
            # Moving the camera one way is moving every Gaussian the other.
            -torch.cat([d_parameters[0].sum(0), rotations.sum(0)]) if options.camera_gradient else None,
        )

    return Rendering(planes[:3], planes[ALPHA_PLANE], planes[DEPTH_PLANE]), backward


def _matrix(tensor: Tensor) -> np.ndarray:
    """The tensor as a contiguous float32 array with one row for each Gaussian."""
    return np.ascontiguousarray(tensor.numpy(force=True), np.float32).reshape(len(tensor), math.prod(tensor.shape[1:]))


def _padded(rows: np.ndarray) -> np.ndarray:
    """The indices with the last one repeated until they fill whole SIMD vectors."""
    return np.concatenate([rows, rows[-1:].repeat(-len(rows) % LANES)])
