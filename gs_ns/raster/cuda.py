"""The CUDA rasterizer, which is gsplat's."""

import torch
from gsplat import rasterization
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import BLUR, GSPLAT_TILE, Backward, Gradients, Options
from ns_common.camera import Camera
from ns_common.native.device import upload
from ns_common.rendering import Colour, Rendering


@torch.enable_grad()
def rasterize(gaussians: Gaussians, camera: Camera, background: Colour, options: Options) -> tuple[Rendering, Backward]:
    """Draws with gsplat, and takes the backward pass from autograd."""
    leaves = gaussians.map(lambda tensor: tensor.detach().requires_grad_())
    like = gaussians.means
    view = upload(camera.world_to_camera[None], like).requires_grad_(options.camera_gradient)
    image, coverage, meta = rasterization(
        means=leaves.means,
        quats=leaves.quats,
        scales=leaves.log_scales.exp(),
        opacities=leaves.logit_opacities.sigmoid(),
        colors=leaves.sh,
        viewmats=view,
        Ks=upload(camera.intrinsics[None], like),
        width=camera.width,
        height=camera.height,
        near_plane=options.near,
        eps2d=BLUR,
        sh_degree=gaussians.sh_degree,
        packed=False,
        tile_size=GSPLAT_TILE,
        backgrounds=upload([background], like),
        render_mode="RGB+ED" if options.with_depth else "RGB",
        absgrad=options.absolute_screen_gradient,
        rasterize_mode="antialiased" if options.antialiased else "classic",
    )
    depths = image[0, ..., 3] if options.with_depth else torch.zeros_like(coverage[0, ..., 0])
    outputs = image[0, ..., :3].permute(2, 0, 1), coverage[0, ..., 0], depths

    def backward(colour: Tensor, alpha: Tensor | None = None, depth: Tensor | None = None) -> Gradients:
        used = [pair for pair in zip(outputs, (colour, alpha, depth), strict=True) if pair[1] is not None]
        results, gradients = zip(*used, strict=True)
        wanted = [meta["means2d"], *leaves, *[view] * options.camera_gradient]
        screen, *found = torch.autograd.grad(results, wanted, gradients)
        screen = meta["means2d"].absgrad if options.absolute_screen_gradient else screen
        d_pose = _pose_gradient(view.detach()[0], found.pop()[0]) if options.camera_gradient else None
        return Gradients(None, Gaussians(*found), screen[0], None, meta["radii"][0].float(), d_pose)

    return Rendering(*(output.detach() for output in outputs)), backward


def _pose_gradient(view: Tensor, gradient: Tensor) -> Tensor:
    """Converts the gradient of a world-to-camera matrix to that of the camera's translation and rotation."""
    rotation = torch.linalg.cross(gradient[:3], view[:3], dim=0).sum(1)
    return torch.cat([-gradient[:3, 3] @ view[:3, :3], rotation @ view[:3, :3]])
