"""One-to-many attention, from each voxel to the update features Δ of the views, and the fusion blocks built on it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor, nn

from quark_ns.cuda import kernels
from quark_ns.network.batch import Warps
from quark_ns.network.blocks import ConvBlock, LayerBlock, RmsNorm, ViewFeatures, Volume
from quark_ns.network.reprojection import back_project
from quark_ns.rendering.ldm import Layers

Queries = Float[Tensor, "batch layers height width heads channels"]


@dataclass(frozen=True)
class Updates:
    """The update features of each view, and the depths at which the voxels sample them.

    Where no gradient is needed, one kernel back-projects and attends, so that Δ is never stored.
    """

    features: ViewFeatures
    warps: Warps
    disparities: Layers
    log_view_weights: Float[Tensor, "batch views"]

    @cached_property
    def back_projected(self) -> Float[Tensor, "batch views channels voxels"]:
        """Δ: each view's features at each voxel."""
        return back_project(self.features.to(self.disparities), self.warps, self.disparities)

    def scores(self, queries: Queries) -> Float[Tensor, "batch layers views height width"]:
        """The attention logits of queries that have one head."""
        if kernels.can_fuse(queries, self.features, self.disparities):
            return self._fused(queries, only_scores=True)
        return self._scores(queries)[:, :, 0].unflatten(2, self.disparities.shape[1:]).transpose(1, 2)

    def attend(self, queries: Queries) -> Queries:
        """The attention output of each head: the mean of Δ over the views, under the softmax of the scores."""
        if kernels.can_fuse(queries, self.features, self.disparities):
            return self._fused(queries, only_scores=False)
        return self.attend_in_torch(queries)

    def attend_in_torch(self, queries: Queries) -> Queries:
        values = self.back_projected
        weights = (self.log_view_weights[..., None, None] + self._scores(queries)).softmax(1).to(values)
        heads = weights.new_zeros(len(values), queries.shape[-2], *values.shape[2:])
        for weight, value in zip(weights.unbind(1), values.unbind(1), strict=True):
            heads.addcmul_(weight[:, :, None], value[:, None])
        return heads.permute(0, 3, 1, 2).unflatten(1, self.disparities.shape[1:])

    def _fused(self, queries: Queries, only_scores: bool) -> Tensor:
        return kernels.attend(queries, self.features, self.warps, self.disparities, self.log_view_weights, only_scores)

    def _scores(self, queries: Queries) -> Float[Tensor, "batch views heads voxels"]:
        planes = queries.flatten(1, 3).permute(0, 2, 3, 1).contiguous()
        return torch.stack([(planes * value[:, None]).sum(2) for value in self.back_projected.unbind(1)], 1)


class Query(nn.Module):
    """Computes N(V)·Wᵢ/√C for each head i. Δ has no key projection, since that is folded into Wᵢ."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.norm = RmsNorm()
        self.query = nn.Linear(channels, heads * channels, bias=False)

    def forward(self, volume: Volume) -> Queries:
        channels = volume.shape[-1]
        return (self.norm(volume) @ (self.query.weight.T * channels**-0.5)).unflatten(-1, (-1, channels))


class Attention(nn.Module):
    """The paper's block An: V += concat(heads)·W_O. Δ has no value projection, since that is folded into W_O."""

    def __init__(self, channels: int, heads: int, attends: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.scores = Query(channels, heads) if attends else None
        self.output = nn.Linear(heads * channels, channels, bias=False)

    def forward(self, volume: Volume, updates: Updates) -> Volume:
        *voxels, channels = volume.shape
        queries = self.scores(volume) if self.scores else volume.new_zeros(*voxels, self.heads, channels)
        return volume + self.output(updates.attend(queries).flatten(-2))


class Fusion(nn.Module):
    """The Fuse half of a step: the blocks that its row of the preset's table names."""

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
