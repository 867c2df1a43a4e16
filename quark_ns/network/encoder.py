"""What the network knows of each source view: a pyramid of features, and where its rays go."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from quark_ns.network.blocks import ConvBlock, as_images, as_volume
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import Grid, Preset
from quark_ns.rendering.ldm import cell_centres
from quark_ns.sources.pyramids import Texture

Pyramid = Sequence[Float[Tensor, "views height width channels"]]
"""Coarsest first: level k has a zoom of 2ᵏ."""

_OCTAVES = 8
RAY_CHANNELS = 4 * _OCTAVES


class Encoder(nn.Module):
    """A strided convolution, then a residual block for each level, with mean-pooling between."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.stem = nn.Conv2d(4, preset.channels, 4, stride=2, padding=1)
        self.levels = nn.ModuleList(ConvBlock(preset.channels) for _ in range(preset.feature_zoom.bit_length()))

    def forward(self, textures: Sequence[Texture]) -> Pyramid:
        images = as_images(torch.stack(list(textures)).to(self.stem.weight)) / 64 - 2
        pyramid: list[Tensor] = []
        with mixed_precision(images.device):
            for level in self.levels:
                images = F.avg_pool2d(as_images(pyramid[0]), 2) if pyramid else self.stem(images)
                pyramid.insert(0, level(as_volume(images)))
        return pyramid


def encode_rays(
    warps: Float[Tensor, "views 3 4"], field: Float[Tensor, "2"], grid: Grid
) -> Float[Tensor, "views rows columns ray_channels"]:
    """γ before its linear maps: how far each source ray moves across the target between its far and near planes."""
    v, u = torch.meshgrid(cell_centres(grid[0], warps), cell_centres(grid[1], warps), indexing="ij")
    pixels = torch.stack([u, v, torch.ones_like(u)], -1)
    along_x, along_y, along_position, origin = warps.unbind(2)

    def crossing(offset: Tensor) -> Tensor:
        # The adjugate inverts a plane's homography, even where a source stands on the plane.
        rows = (along_y, offset), (offset, along_x), (along_x, along_y)
        point = torch.einsum("vij,hwj->vhwi", torch.stack([torch.linalg.cross(*pair) for pair in rows], 1), pixels)
        return point[..., :2] / point[..., 2:]

    # In units of the focal length, so that a crop of the target has the same encoding.
    shift = ((crossing(origin + along_position) - crossing(origin)) * field).tanh().nan_to_num()
    angles = (shift[..., None] * (math.pi / 2) * 2 ** torch.arange(_OCTAVES, device=warps.device)).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], -1)
