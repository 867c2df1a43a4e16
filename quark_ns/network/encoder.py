"""The encodings of each source view: a pyramid of image features, and the ray encoding γ."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from quark_ns.network.batch import FeaturePyramid, Warps
from quark_ns.network.blocks import ConvBlock, per_image
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import Grid, Preset
from quark_ns.rendering.ldm import cell_centres

_OCTAVES = 8
"""The frequencies of the sinusoidal encoding, as in the paper."""
RAY_CHANNELS = 4 * _OCTAVES
"""A sine and a cosine of two coordinates, at each octave."""


class Encoder(nn.Module):
    """The image encoder: a strided convolution, then a residual block for each level, with mean-pooling between."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.stem = nn.Conv2d(4, preset.channels, 4, stride=2, padding=1)
        self.levels = nn.ModuleList(ConvBlock(preset.channels) for _ in range(preset.feature_zoom.bit_length()))

    def forward(self, images: UInt8[Tensor, "batch views height width 4"]) -> FeaturePyramid:
        features = images.to(self.stem.weight) / 64 - 2
        finest_first: list[Tensor] = []
        with mixed_precision(images.device):
            for level in self.levels:
                halve = partial(F.avg_pool2d, kernel_size=2) if finest_first else self.stem
                finest_first.append(features := level(per_image(halve, features)))
        return tuple(reversed(finest_first))


def encode_rays(
    warps: Warps, field_of_view: Float[Tensor, "batch 2"], grid: Grid
) -> Float[Tensor, "batch views rows columns ray_channels"]:
    """γ before its linear maps. It encodes how far a source's ray moves across the target from far plane to near."""
    v, u = torch.meshgrid(cell_centres(grid[0], warps), cell_centres(grid[1], warps), indexing="ij")
    pixels = torch.stack([u, v, torch.ones_like(u)], -1)
    along_x, along_y, along_disparity, origin = warps.unbind(-1)

    def intersection(plane_origin: Tensor) -> Tensor:
        # The adjugate inverts a plane's homography, even where a source stands on the plane.
        rows = (along_y, plane_origin), (plane_origin, along_x), (along_x, along_y)
        adjugate = torch.stack([torch.linalg.cross(*pair) for pair in rows], -2)
        point = torch.einsum("bvij,hwj->bvhwi", adjugate, pixels)
        return point[..., :2] / point[..., 2:]

    # The shift is in focal lengths, so that a crop of the target has the same encoding as the whole.
    shift = (intersection(origin + along_disparity) - intersection(origin)) * field_of_view[:, None, None, None]
    frequencies = 2 ** torch.arange(_OCTAVES, device=warps.device)
    angles = (shift.tanh().nan_to_num()[..., None] * (math.pi / 2) * frequencies).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], -1)
