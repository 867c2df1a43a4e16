"""The layered depth map (LDM): what the network predicts for one target."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

Layers = Float[Tensor, "layers height width"]

_CLEAR = -1e3


@dataclass(frozen=True)
class LayeredDepthMap:
    """Layers in the target's frustum, farthest first. All values are raw: they are activated after upsampling."""

    depth_logits: Layers
    alpha_logits: Layers
    blend_logits: Float[Tensor, "layers views height width"]
    banded: bool = True
    """Whether each layer keeps to a band, as in the paper. If not, the depth logits are the positions themselves."""
    focus: Float[Tensor, "octaves height width"] | None = None
    """How much of each band of detail to add to the picture or, down to -1, to take from it. Finest first."""

    def positions(self, size: tuple[int, ...]) -> Layers:
        logits = resize(self.depth_logits[None], size)[0]
        return positions(logits) if self.banded else logits

    def only(self, shown: Bool[Tensor, "layers #height #width"]) -> LayeredDepthMap:
        return replace(self, alpha_logits=self.alpha_logits.where(shown, _CLEAR))


def positions(depth_logits: Layers) -> Layers:
    """Each layer keeps to its own band of the frustum, so layers never cross."""
    layers = len(depth_logits)
    return (torch.arange(layers, device=depth_logits.device)[:, None, None] + 0.5 + 0.5 * depth_logits.tanh()) / layers


def transmittances(alphas: Float[Tensor, "layers *shape"]) -> Float[Tensor, "layers *shape"]:
    """How much of each layer shows through those in front, which come after it."""
    clear = [torch.ones_like(alphas[0])]
    for alpha in alphas.unbind()[:0:-1]:
        clear.append(clear[-1] * (1 - alpha))
    return torch.stack(clear[::-1])


def resize(planes: Float[Tensor, "n channels h w"], size: tuple[int, ...]) -> Float[Tensor, "n channels height width"]:
    return planes if planes.shape[2:] == size else F.interpolate(planes, size, mode="bilinear")


def cell_centres(count: int, like: Tensor) -> Float[Tensor, " count"]:
    return (torch.arange(count, device=like.device, dtype=like.dtype) + 0.5) / count


def project(warps: Float[Tensor, "views 3 4"], layers: Layers) -> Float[Tensor, "views layers height width 2"]:
    """Where each point of the layers falls in each view, which runs from -1 to 1 as for `grid_sample`."""
    _, height, width = layers.shape
    along_x, along_y, along_position, origin = warps[..., None, None, None].unbind(2)
    flat = along_x * cell_centres(width, layers) + (along_y * cell_centres(height, layers)[:, None] + origin)
    u, v, w = torch.addcmul(flat, along_position, layers).unbind(1)
    scale = 2 / w.clamp(min=1e-6)
    return torch.stack([u * scale - 1, v * scale - 1], -1).clamp(-3, 3)
