"""The tile rasterizer (section 6 of the paper): gsplat on CUDA, and Numba kernels on a CPU. Both draw alike."""

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import Backward, Options
from ns_common.camera import Camera
from ns_common.native.workspace import Workspace
from ns_common.rendering import BLACK, Colour, Rendering

_DEFAULTS = Options()


def render(
    gaussians: Gaussians,
    camera: Camera,
    background: Colour = BLACK,
    options: Options = _DEFAULTS,
    workspace: Workspace | None = None,
) -> Rendering:
    """Draws the Gaussians from a camera. A rendering made in a `workspace` is valid until the next one made there."""
    return render_with_backward(gaussians, camera, background, options, workspace)[0]


def render_with_backward(
    gaussians: Gaussians,
    camera: Camera,
    background: Colour = BLACK,
    options: Options = _DEFAULTS,
    workspace: Workspace | None = None,
) -> tuple[Rendering, Backward]:
    """Returns the rendering, and the function that takes its gradient back to the Gaussians."""
    if gaussians.means.is_cuda:
        from gs_ns.raster import cuda

        return cuda.rasterize(gaussians, camera, background, options)
    from gs_ns.raster import cpu

    return cpu.rasterize(gaussians, camera, background, options, workspace or Workspace())
