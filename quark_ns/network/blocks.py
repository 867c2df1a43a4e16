"""The residual blocks that act on the volume V. It is kept channels last."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from quark_ns.rendering.ldm import resize

Volume = Float[Tensor, "layers height width channels"]
Images = Float[Tensor, "n channels height width"]

_NORM_EPSILON = 1e-6


def as_images(volume: Volume) -> Images:
    return volume.permute(0, 3, 1, 2)


def as_volume(images: Images) -> Volume:
    return images.permute(0, 2, 3, 1)


def enlarged(volume: Volume, size: tuple[int, ...]) -> Volume:
    return as_volume(resize(as_images(volume), size))


def compressed(values: Tensor) -> Tensor:
    """Linear near 0, and like a signed square root far from it."""
    return values * (1 + 2 * values.abs()).rsqrt() / 2


class Norm(nn.Module):
    """RMSNorm. It has no scale of its own, since a linear map always follows."""

    def forward(self, volume: Volume) -> Volume:
        length = torch.linalg.vector_norm(volume, dim=-1, keepdim=True)
        return volume * (length.square() / volume.shape[-1] + _NORM_EPSILON).rsqrt()


class FromPlanes(nn.Linear):
    """A linear map from channels first to channels last, which costs no copy."""

    def forward(self, planes: Images) -> Volume:
        count, _, height, width = planes.shape
        return torch.baddbmm(self.bias, planes.flatten(2).mT, self.weight.T.expand(count, -1, -1)).view(
            count, height, width, -1
        )


class ToPlanes(nn.Linear):
    """The same the other way, to float32. It starts at zero."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, volume: Volume) -> Images:
        count, height, width, _ = volume.shape
        planes = torch.bmm(self.weight.expand(count, -1, -1), volume.flatten(1, 2).mT)
        return planes.view(count, -1, height, width).float() + self.bias[:, None, None]


class PlainBlock(nn.Module):
    """x += Conv(relu(Conv(x))), for the fine grids, where a norm would cost as much as a convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, volume: Volume) -> Volume:
        return as_volume(self.second(self.first(as_images(volume)).relu_())).add_(volume)


class Wider(nn.Module):
    """Adds what `blocks` make of the volume at half its size."""

    def __init__(self, channels: int, inner: int, *blocks: nn.Module) -> None:
        super().__init__()
        self.down, self.up = nn.Conv2d(channels, inner, 2, stride=2), nn.Linear(inner, channels)
        self.blocks = nn.Sequential(*blocks)

    def forward(self, volume: Volume) -> Volume:
        return volume + enlarged(self.up(self.blocks(as_volume(self.down(as_images(volume))))), volume.shape[1:3])


def zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ConvBlock(nn.Module):
    """x += Conv(gelu(Conv(N(x)))), 3×3, within each layer or image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = Norm()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, volume: Volume) -> Volume:
        return volume + as_volume(self.second(F.gelu(self.first(as_images(self.norm(volume))))))


class LayerBlock(nn.Module):
    """Lets each voxel hear from the layers before and behind it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = Norm()
        self.first, self.second = nn.Conv2d(channels, channels, (3, 1), padding=(1, 0)), nn.Linear(channels, channels)

    def forward(self, volume: Volume) -> Volume:
        heard = self.first(as_images(self.norm(volume).flatten(1, 2)[None]))
        return volume + self.second(F.gelu(as_volume(heard))).view_as(volume)


class Collapse(nn.Module):
    """Halves the layers: the mean of two neighbours, plus a small network on both."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            Norm(), nn.Linear(2 * channels, channels), nn.GELU(), nn.Linear(channels, channels)
        )

    def forward(self, volume: Volume) -> Volume:
        behind, before = volume.unflatten(0, (-1, 2)).unbind(1)
        return (behind + before) / 2 + self.residual(torch.cat([behind, before], -1))
