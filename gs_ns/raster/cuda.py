"""The CUDA rasterizer, which is gsplat's."""

import torch
from gsplat import rasterization
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import BLUR, GSPLAT_TILE, Backward, Gradients
from ns_common.camera import Camera
from ns_common.rendering import Colour, Rendering


def rasterize(gaussians: Gaussians, camera: Camera, background: Colour, near: float) -> tuple[Rendering, Backward]:
    leaves = gaussians.map(lambda tensor: tensor.detach().requires_grad_())
    constant = gaussians.means.new_tensor
    image, coverage, meta = rasterization(
        means=leaves.means,
        quats=leaves.quats,
        scales=leaves.log_scales.exp(),
        opacities=leaves.logit_opacities.sigmoid(),
        colors=leaves.sh,
        viewmats=constant(camera.world_to_camera[None]),
        Ks=constant(camera.intrinsics[None]),
        width=camera.width,
        height=camera.height,
        near_plane=near,
        eps2d=BLUR,
        sh_degree=gaussians.sh_degree,
        packed=False,
        tile_size=GSPLAT_TILE,
        backgrounds=constant([background]),
        render_mode="RGB+ED",
    )
    outputs = image[0, ..., :3].permute(2, 0, 1), coverage[0, ..., 0], image[0, ..., 3]

    def backward(colour: Tensor, alpha: Tensor | None = None, depth: Tensor | None = None) -> Gradients:
        used = [pair for pair in zip(outputs, (colour, alpha, depth), strict=True) if pair[1] is not None]
        results, gradients = zip(*used, strict=True)
        screen, *parameters = torch.autograd.grad(results, [meta["means2d"], *leaves], gradients)
        rows = torch.arange(len(gaussians), device=screen.device)
        return Gradients(rows, Gaussians(*parameters), screen[0], meta["radii"][0].float())

    return Rendering(*(output.detach() for output in outputs)), backward
