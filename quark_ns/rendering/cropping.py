"""Drawing only the part of a scene that lies in a region, such as the viewer's crop box."""

from collections.abc import Callable

from jaxtyping import Bool, Float
from torch import Tensor

from ns_common.camera import Camera
from ns_common.rendering import Colour, Rendering
from quark_ns.rendering.ldm import LayeredDepthMap
from quark_ns.rendering.renderer import RenderInputs, render
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.frustum import Frustum

Region = Callable[[Float[Tensor, "n 3"]], Bool[Tensor, " n"]]
"""A function that tells which of some world points are inside."""


def render_cropped(synthesizer: Synthesizer, target: Camera, background: Colour, region: Region) -> Rendering:
    """Renders a view in which the background shows wherever the scene lies outside the region."""
    sources = synthesizer.select(target).sources
    ldm = cropped(synthesizer.predict(sources), sources.frustum, region)
    return render(ldm, RenderInputs.of(sources, background))


def cropped(ldm: LayeredDepthMap, frustum: Frustum, region: Region) -> LayeredDepthMap:
    """Returns the LDM with its layers made transparent wherever they lie outside the region."""
    depths = frustum.depth(ldm.disparities(ldm.depth_logits.shape[1:]))
    camera = frustum.camera.resized(depths.shape[2], depths.shape[1])
    rays = depths.new_tensor(camera.rays(camera.pixel_centres()))
    points = depths.new_tensor(camera.centre) + depths[..., None] * rays
    return ldm.masked(region(points.view(-1, 3)).view_as(depths))
