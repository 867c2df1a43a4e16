"""The network's input: a batch of targets, each with its source views, as tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeVar

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from quark_ns.cuda.structs import PackedViews
from quark_ns.network.presets import Grid

Warps = Float[Tensor, "batch views 3 4"]
"""Each maps (x, y, normalised disparity, 1) in the target to (u·w, v·w, w) in a view. x, y, u and v run from 0 to 1."""
FeaturePyramid = tuple[Float[Tensor, "batch views height width channels"], ...]
"""The coarsest level is first, and each level is twice the size of the one before."""

Tree = TypeVar("Tree")


@dataclass(frozen=True)
class PriorInputs:
    """What the matching prior reads. Rows and columns are those of the plane sweep."""

    intrinsics: Float[Tensor, "batch 3 3"]
    """The target's, for an image that runs from 0 to 1."""
    depth_range: Float[Tensor, "batch 2"]
    """The z-depths of the target's near and far planes."""
    warps: Warps
    """To the whole photos."""
    baselines: Float[Tensor, "batch views 3"]
    """From the target to each view, in the target's frame."""
    pixel_disparity: Float[Tensor, " batch"]
    """The change of normalised disparity that shifts the nearer views by half a cell of the LDM, or about a pixel."""
    proxy_disparity: Float[Tensor, "batch rows columns"]
    """The normalised disparity of the proxy geometry."""
    point_counts: Float[Tensor, "batch planes rows columns"]
    """How many of the scene's points lie in each voxel of the sweep."""
    matching_views: tuple[PackedViews, ...]
    """The photos for the cost volumes of the sweep and of the two cascade stages."""
    blending_views: tuple[PackedViews, ...]
    """The photos for the blending network, at half the LDM's size and at its full size."""
    z_buffer_size: Float[Tensor, "batch 2"]
    """The columns and rows of the z-buffers that find occlusions in the views."""
    z_buffer_cells: int
    """The most cells in any of those z-buffers."""


@dataclass(frozen=True)
class Batch:
    """Targets of one size with the same number of source views. It holds either `images` or their `features`."""

    grid: Grid
    """The rows and columns of the first step's volume."""
    images: UInt8[Tensor, "batch views height width 4"] | None
    """The sources at the encoder's size, or windows of them: red, green, blue, and 0 where masked or else 255."""
    features: FeaturePyramid
    """The encoder's output, if it is known already."""
    warps: Warps
    """To those images."""
    view_weights: Float[Tensor, "batch views"]
    """From 1 down to 0, where a view has no effect."""
    field_of_view: Float[Tensor, "batch 2"]
    """The target's width and height, in focal lengths."""
    prior: PriorInputs | None


def collate(batches: Sequence[Batch]) -> Batch:
    """Joins batches whose grids, images and numbers of views are of one size."""
    if len({batch.grid for batch in batches}) > 1:
        raise ValueError("The targets of a batch must share one grid.")

    def join(*parts: Any) -> Any:
        if isinstance(parts[0], Tensor):
            return torch.cat(parts)
        if isinstance(parts[0], list):
            return [item for part in parts for item in part]
        return None if parts[0] is None else max(parts)

    return map_leaves(join, *batches)


def map_leaves(function: Callable[..., Any], *trees: Tree) -> Tree:
    """Applies `function` to the corresponding leaves of nested dataclasses and tuples. A list counts as one leaf."""
    first: Any = trees[0]
    if is_dataclass(first):
        parts = {one.name: [getattr(tree, one.name) for tree in trees] for one in fields(first)}
        return type(trees[0])(**{name: map_leaves(function, *own) for name, own in parts.items()})
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *own) for own in zip(*trees, strict=True))  # type: ignore[return-value]
    return function(*trees)
