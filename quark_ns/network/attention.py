"""One-to-many attention from each voxel to what the views say of it. With no gradient to keep, it is one kernel."""

from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor, nn

from quark_ns.cuda import kernels
from quark_ns.network.blocks import ConvBlock, LayerBlock, Norm, Volume, as_images
from quark_ns.network.reprojection import Warps, back_project
from quark_ns.rendering.ldm import Layers

Queries = Float[Tensor, "layers height width heads channels"]


@dataclass(frozen=True)
class Updates:
    """The views' answers, and where the voxels read them."""

    images: Float[Tensor, "views rows columns channels"]
    warps: Warps
    positions: Layers
    log_fades: Float[Tensor, " views"]

    @cached_property
    def values(self) -> Float[Tensor, "views channels voxels"]:
        """Δ."""
        return back_project(as_images(self.images).to(self.positions), self.warps, self.positions)

    def scores(self, queries: Queries) -> Float[Tensor, "layers views height width"]:
        """For one head."""
        if kernels.suffices(queries, self.images, self.positions):
            return kernels.attend(queries, self.images, self.warps, self.positions, self.log_fades, only_scores=True)
        return self._scores(queries).view(-1, *self.positions.shape).transpose(0, 1)

    def heard(self, queries: Queries) -> Queries:
        if kernels.suffices(queries, self.images, self.positions):
            return kernels.attend(queries, self.images, self.warps, self.positions, self.log_fades)
        return self.heard_in_torch(queries)

    def heard_in_torch(self, queries: Queries) -> Queries:
        weights = (self.log_fades[:, None, None] + self._scores(queries)).softmax(0).to(self.values)
        heads = weights.new_zeros(queries.shape[-2], *self.values.shape[1:])
        for weight, update in zip(weights.unbind(), self.values.unbind(), strict=True):
            heads.addcmul_(weight[:, None], update)
        return heads.permute(2, 0, 1).unflatten(0, self.positions.shape)

    def _scores(self, queries: Queries) -> Float[Tensor, "views heads voxels"]:
        planes = queries.flatten(0, 2).permute(1, 2, 0).contiguous()
        return torch.stack([(planes * update).sum(1) for update in self.values.unbind()])


class Query(nn.Module):
    """N(V)·Wᵢ/√C for each head i. Δ has no key projection: it is folded into Wᵢ."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.norm, self.query = Norm(), nn.Linear(channels, heads * channels, bias=False)

    def forward(self, volume: Volume) -> Queries:
        channels = volume.shape[-1]
        return (self.norm(volume) @ (self.query.weight.T * channels**-0.5)).unflatten(-1, (-1, channels))


class Attention(nn.Module):
    """Δ's value projection is folded into the output's."""

    def __init__(self, channels: int, heads: int, attends: bool = True) -> None:
        super().__init__()
        self.heads, self.scores = heads, Query(channels, heads) if attends else None
        self.output = nn.Linear(heads * channels, channels, bias=False)

    def forward(self, volume: Volume, updates: Updates) -> Volume:
        queries = (
            self.scores(volume) if self.scores else volume.new_zeros(*volume.shape[:3], self.heads, volume.shape[3])
        )
        return volume + self.output(updates.heard(queries).flatten(-2))


class Fusion(nn.Module):
    """The blocks that a step's row of the table names."""

    def __init__(self, channels: int, blocks: str, attends: bool) -> None:
        super().__init__()
        plain = {"C": ConvBlock, "L": LayerBlock}
        self.blocks = nn.ModuleList(
            plain[name](channels) if name in plain else Attention(channels, int(name.removeprefix("A")), attends)
            for name in blocks.split()
        )

    def forward(self, volume: Volume, updates: Updates | None) -> Volume:
        for block in self.blocks:
            volume = block(volume, updates) if isinstance(block, Attention) else block(volume)
        return volume
