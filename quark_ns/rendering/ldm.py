"""The layered depth map (LDM), which the network predicts for a target, and the geometry of its layers."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

Layers = Float[Tensor, "*batch layers height width"]
"""One value for each cell of each layer, with the farthest layer first. Inside the network there is always a batch."""

SHARPENING_BANDS = 3
"""The frequency bands of the picture that an LDM may sharpen or soften."""
_TRANSPARENT_LOGIT = -1e3
"""An alpha logit whose sigmoid stays 0 when it is interpolated with its neighbours."""


@dataclass(frozen=True)
class LayeredDepthMap:
    """Layers in the target's frustum. As in the paper, its values are raw, and are activated after upsampling."""

    depth_logits: Layers
    alpha_logits: Layers
    blend_logits: Float[Tensor, "*batch layers views height width"]
    banded: bool = True
    """Whether each layer keeps to a band, as in the paper. If not, the depth logits are normalised disparities."""
    sharpening: Float[Tensor, "*batch bands height width"] | None = None
    """How much of each frequency band to add to the picture or, down to -1, to take from it. The finest is first."""

    def __getitem__(self, target: int) -> LayeredDepthMap:
        """The LDM of one target of a batch."""
        logits = self.depth_logits[target], self.alpha_logits[target], self.blend_logits[target]
        return LayeredDepthMap(*logits, self.banded, None if self.sharpening is None else self.sharpening[target])

    def disparities(self, size: tuple[int, ...]) -> Layers:
        """The normalised disparities of one target's layers, at this height and width."""
        logits = resize(self.depth_logits[None], size)[0]
        return banded_disparities(logits) if self.banded else logits

    def masked(self, shown: Bool[Tensor, "layers #height #width"]) -> LayeredDepthMap:
        """The same LDM, transparent wherever it is not `shown`."""
        return replace(self, alpha_logits=self.alpha_logits.where(shown, _TRANSPARENT_LOGIT))


def banded_disparities(depth_logits: Layers) -> Layers:
    """The paper's depth activation. Each layer keeps to its own band of the frustum, so layers never cross."""
    layers = depth_logits.shape[-3]
    return (torch.arange(layers, device=depth_logits.device)[:, None, None] + 0.5 + 0.5 * depth_logits.tanh()) / layers


def transmittances(alphas: Tensor, dim: int = 0) -> Tensor:
    """How much of each layer shows through the nearer ones, which come after it along `dim`."""
    layers = alphas.unbind(dim)
    nearest_first = [torch.ones_like(layers[0])]
    for alpha in layers[:0:-1]:
        nearest_first.append(nearest_first[-1] * (1 - alpha))
    return torch.stack(nearest_first[::-1], dim)


def resize(planes: Float[Tensor, "n channels h w"], size: tuple[int, ...]) -> Float[Tensor, "n channels height width"]:
    return planes if planes.shape[2:] == size else F.interpolate(planes, size, mode="bilinear")


def cell_centres(count: int, like: Tensor) -> Float[Tensor, " count"]:
    """The centres of `count` equal cells between 0 and 1."""
    return (torch.arange(count, device=like.device, dtype=like.dtype) + 0.5) / count


def project(
    warps: Float[Tensor, "*batch views 3 4"], disparities: Layers
) -> Float[Tensor, "*batch views layers height width 2"]:
    """Where each point of the layers falls in each view. A view runs from -1 to 1, as for `grid_sample`."""
    height, width = disparities.shape[-2:]
    along_x, along_y, along_disparity, origin = warps[..., None, None, None].unbind(-4)
    x, y = cell_centres(width, disparities), cell_centres(height, disparities)[:, None]
    far_plane = along_x * x + (along_y * y + origin)
    u, v, w = torch.addcmul(far_plane, along_disparity, disparities[..., None, None, :, :, :]).unbind(-4)
    scale = 2 / w.clamp(min=1e-6)
    return torch.stack([u * scale - 1, v * scale - 1], -1).clamp(-3, 3)
