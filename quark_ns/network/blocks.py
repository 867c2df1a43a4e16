"""The residual blocks that act on the volume V. It is kept channels last."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

Volume = Float[Tensor, "layers height width channels"]
Updates = Float[Tensor, "views channels voxels"]
"""Δ: what each view says of each voxel."""
Images = Float[Tensor, "n channels height width"]

_NORM_EPSILON = 1e-6


def as_images(volume: Volume) -> Images:
    return volume.permute(0, 3, 1, 2)


def as_volume(images: Images) -> Volume:
    return images.permute(0, 2, 3, 1)


def norm(channels: int) -> nn.Module:
    return nn.RMSNorm(channels, _NORM_EPSILON)


def zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ConvBlock(nn.Module):
    """x += Conv(gelu(Conv(N(x)))), 3×3, within each layer or image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = norm(channels)
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, volume: Volume) -> Volume:
        return volume + as_volume(self.second(F.gelu(self.first(as_images(self.norm(volume))))))


class LayerBlock(nn.Module):
    """Lets each voxel hear from the layers before and behind it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = norm(channels)
        self.first, self.second = nn.Conv2d(channels, channels, (3, 1), padding=(1, 0)), nn.Linear(channels, channels)

    def forward(self, volume: Volume) -> Volume:
        heard = self.first(as_images(self.norm(volume).flatten(1, 2)[None]))
        return volume + self.second(F.gelu(as_volume(heard))).view_as(volume)


class Scores(nn.Module):
    """N(V)·Wᵢ·Δᵀ/√C for each head i. Δ has no key projection: it is folded into Wᵢ."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.norm = norm(channels)
        self.query = nn.Linear(channels, heads * channels, bias=False)

    def forward(self, volume: Volume, updates: Updates) -> Float[Tensor, "views heads voxels"]:
        _, channels, voxels = updates.shape
        queries = (self.query.weight * channels**-0.5 @ self.norm(volume).view(voxels, channels).T).view(
            -1, channels, voxels
        )
        return torch.stack([(queries * update).sum(1) for update in updates.unbind()])


class Attention(nn.Module):
    """One-to-many attention from a voxel to its views. Δ's value projection is folded into the output's."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.scores = Scores(channels, heads)
        self.output = nn.Linear(heads * channels, channels, bias=False)

    def forward(self, volume: Volume, updates: Updates) -> Volume:
        weights = self.scores(volume, updates).softmax(0)
        heads = updates.new_zeros(weights.shape[1], *updates.shape[1:])
        for weight, update in zip(weights.unbind(), updates.unbind(), strict=True):
            heads.addcmul_(weight[:, None], update)
        return volume + self.output(heads.flatten(0, 1).T).view_as(volume)


class Fusion(nn.Module):
    """The blocks that a step's row of the table names."""

    def __init__(self, channels: int, blocks: str) -> None:
        super().__init__()
        plain = {"C": ConvBlock, "L": LayerBlock}
        self.blocks = nn.ModuleList(
            plain[name](channels) if name in plain else Attention(channels, int(name.removeprefix("A")))
            for name in blocks.split()
        )

    def forward(self, volume: Volume, updates: Updates) -> Volume:
        for block in self.blocks:
            volume = block(volume, updates) if isinstance(block, Attention) else block(volume)
        return volume


class Collapse(nn.Module):
    """Halves the layers: the mean of two neighbours, plus a small network on both."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            norm(2 * channels), nn.Linear(2 * channels, channels), nn.GELU(), nn.Linear(channels, channels)
        )

    def forward(self, volume: Volume) -> Volume:
        behind, before = volume.unflatten(0, (-1, 2)).unbind(1)
        return (behind + before) / 2 + self.residual(torch.cat([behind, before], -1))
