"""The tile rasterizer: gsplat on CUDA, Numba kernels on a CPU. Both draw the same picture."""

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import DEFAULT_NEAR, Backward
from ns_common.camera import Camera
from ns_common.cpu.workspace import Workspace
from ns_common.rendering import BLACK, Colour, Rendering


def render(
    gaussians: Gaussians,
    camera: Camera,
    background: Colour = BLACK,
    near: float = DEFAULT_NEAR,
    workspace: Workspace | None = None,
) -> Rendering:
    """Draws the Gaussians whose means are at least `near` in front of the camera."""
    return render_with_backward(gaussians, camera, background, near, workspace)[0]


def render_with_backward(
    gaussians: Gaussians,
    camera: Camera,
    background: Colour = BLACK,
    near: float = DEFAULT_NEAR,
    workspace: Workspace | None = None,
) -> tuple[Rendering, Backward]:
    """The rendering, and the function that takes its gradient back to the Gaussians."""
    if gaussians.means.is_cuda:
        from gs_ns.raster import cuda

        return cuda.rasterize(gaussians, camera, background, near)
    from gs_ns.raster import cpu

    return cpu.rasterize(gaussians, camera, background, near, workspace or Workspace())
