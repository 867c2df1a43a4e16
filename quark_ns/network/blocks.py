"""The layers and residual blocks that the network is built from. Features are kept with their channels last."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from quark_ns.rendering.ldm import resize

Features = Float[Tensor, "*images height width channels"]
"""Images of features, with one leading dimension or more."""
Planes = Float[Tensor, "*images channels height width"]
"""The same with their channels first."""
Volume = Float[Tensor, "batch layers height width channels"]
"""The paper's V: features in the target's frustum, with the farthest layer first."""
ViewFeatures = Float[Tensor, "batch views height width channels"]

_NORM_EPSILON = 1e-6
"""It is added to the mean square, so that a vector of zeros stays finite."""


def per_image(function: Callable[[Tensor], Tensor], features: Features) -> Features:
    """Applies a function of N×C×H×W images, such as a convolution, to each image. No memory is rearranged."""
    result = function(features.flatten(0, -4).permute(0, 3, 1, 2))
    return result.permute(0, 2, 3, 1).unflatten(0, features.shape[:-3])


def upsampled(features: Features, size: tuple[int, ...]) -> Features:
    return per_image(lambda images: resize(images, size), features)


def soft_sqrt(values: Tensor) -> Tensor:
    """Compresses unbounded inputs: it is linear near 0, and like a signed square root far from it."""
    return values * (1 + 2 * values.abs()).rsqrt() / 2


def zero_parameters(layer: nn.Module) -> None:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)


class RmsNorm(nn.Module):
    """The paper's N. It has no learned scale, since a linear map always follows it."""

    def forward(self, features: Features) -> Features:
        length = torch.linalg.vector_norm(features, dim=-1, keepdim=True)
        return features * (length.square() / features.shape[-1] + _NORM_EPSILON).rsqrt()


class FromPlanes(nn.Linear):
    """A linear map that takes its channels first and gives them last, without a copy."""

    def forward(self, planes: Planes) -> Features:
        pixels = planes.flatten(0, -4).flatten(2).mT
        mapped = torch.baddbmm(self.bias, pixels, self.weight.T.expand(len(pixels), -1, -1))
        return mapped.view(*planes.shape[:-3], *planes.shape[-2:], -1)


class ToPlanes(nn.Linear):
    """An output head that starts at zero. It takes its channels last and gives them first, in float32."""

    def reset_parameters(self) -> None:
        zero_parameters(self)

    def forward(self, features: Features) -> Planes:
        pixels = features.flatten(0, -4).flatten(1, 2).mT
        planes = torch.bmm(self.weight.expand(len(pixels), -1, -1), pixels)
        return planes.view(*features.shape[:-3], -1, *features.shape[-3:-1]).float() + self.bias[:, None, None]


class ResidualBlock(nn.Module):
    """x += Conv(relu(Conv(x))). It serves the fine grids, where a norm would cost as much as a convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, features: Features) -> Features:
        return per_image(lambda images: self.second(self.first(images).relu_()).add_(images), features)


class UNetLevel(nn.Module):
    """One level of a U-Net: it runs `blocks` at half the size, with `inner` channels, and adds their result."""

    def __init__(self, channels: int, inner: int, *blocks: nn.Module) -> None:
        super().__init__()
        self.down = nn.Conv2d(channels, inner, 2, stride=2)
        self.up = nn.Linear(inner, channels)
        self.blocks = nn.Sequential(*blocks)

    def forward(self, features: Features) -> Features:
        return features + upsampled(self.up(self.blocks(per_image(self.down, features))), features.shape[-3:-1])


class ConvBlock(nn.Module):
    """The paper's block C: x += Conv(gelu(Conv(N(x)))), 3×3, within each layer or image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = RmsNorm()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, features: Features) -> Features:
        return features + per_image(lambda images: self.second(F.gelu(self.first(images))), self.norm(features))


class LayerBlock(nn.Module):
    """Our block L: a residual convolution along each ray, over a voxel and its neighbours in the adjacent layers."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = RmsNorm()
        self.first = nn.Conv2d(channels, channels, (3, 1), padding=(1, 0))
        self.second = nn.Linear(channels, channels)

    def forward(self, volume: Volume) -> Volume:
        along_rays = per_image(self.first, self.norm(volume).flatten(2, 3))
        return volume + self.second(F.gelu(along_rays)).view_as(volume)


class Collapse(nn.Module):
    """The paper's layer collapse. Two adjacent layers become their mean, plus a small network's output on both."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            RmsNorm(), nn.Linear(2 * channels, channels), nn.GELU(), nn.Linear(channels, channels)
        )

    def forward(self, volume: Volume) -> Volume:
        farther, nearer = volume.unflatten(1, (-1, 2)).unbind(2)
        return (farther + nearer) / 2 + self.residual(torch.cat([farther, nearer], -1))
