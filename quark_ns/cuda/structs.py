"""The kernels' arguments as ctypes structures, which mirror the structs in the headers field for field."""

from collections.abc import Sequence
from ctypes import Structure, c_float, c_int, c_void_p
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int64, UInt8
from torch import Tensor

MAX_VIEWS = 8
"""The most source views of a target: the paper's M."""
WEIGHTINGS = 4
"""The ways of weighting the views under which matching costs are computed in one pass."""
FEATHER = 0.01
"""A photo's weight falls to zero over this share of its width and height, so that its edge leaves no seam."""
OUTSIDE_WEIGHT = 1e-6
"""The weight of a sample outside its photo. It decides the colour only where no photo sees the point."""
EDGE_EXTENSION = 0.015
"""Where no photo sees a point, the photos' edges are extended by this share of their size before holes are filled."""


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _View(Structure):
    _fields_ = (
        ("pixels", c_void_p),
        *_fields(c_int, "width height"),
        ("warp", c_float * 12),
        ("gain", c_float * 3),
        ("weight", c_float),
    )


class _Views(Structure):
    _fields_ = (
        ("view", _View * MAX_VIEWS),
        ("count", c_int),
        *_fields(c_float, "near far"),
        ("weightings", c_float * MAX_VIEWS * WEIGHTINGS),
    )


@dataclass(frozen=True)
class PackedViews:
    """The source photos of a batch of targets, in the form that the kernels sample.

    Photos may differ in size and are shared between frames, so they are not stacked. Each row of `table` is a `Views`
    of views.h, which holds their addresses, sizes, warps, exposure gains and weights.
    """

    table: Int64[Tensor, "batch words"]
    count: int
    """The number of views of each target."""
    images: list[UInt8[Tensor, "height width 4"]]
    """The tensors that the table points into. They are held here to keep them alive."""


def pack_views(
    images: Sequence[UInt8[Tensor, "height width 4"]],
    warps: Float[np.ndarray, "views 3 4"],
    gains: Float[np.ndarray, "views 3"],
    weights: Float[np.ndarray, " views"],
    depth_range: tuple[float, float],
    weightings: Sequence[Float[np.ndarray, " views"]],
    device: torch.device,
) -> PackedViews:
    """Packs the views of one target, as a batch of one."""
    views = tuple(
        _View(image.data_ptr(), image.shape[1], image.shape[0], tuple(np.ravel(warp)), tuple(gain), weight)
        for image, warp, gain, weight in zip(images, warps, gains, weights, strict=True)
    )
    words = np.frombuffer(bytearray(_Views(views, len(views), *depth_range, tuple(map(tuple, weightings)))), np.int64)
    return PackedViews(torch.from_numpy(words[None]).to(device, non_blocking=True), len(views), list(images))


class Rows(Structure):
    """A pointer to rows of features, which are in float32 or bfloat16."""

    _fields_ = ("data", c_void_p), ("is_bfloat16", c_int)


_WITH_VIEWS = *_fields(c_int, "columns rows"), ("packed_views", c_void_p)
"""The first fields of each job that samples the photos."""
_ON_CELLS = *_WITH_VIEWS, *_fields(c_int, "width height")
"""The first fields of each job that does so at the cells of some layers."""


class Composite(Structure):
    _fields_ = (
        *_WITH_VIEWS,
        *_fields(c_void_p, "depth_logits alpha_logits blend_logits"),
        *_fields(c_int, "layers width height banded"),
        ("image", c_void_p),
    )


class Blend(Structure):
    _fields_ = (
        *_ON_CELLS,
        *_fields(c_void_p, "disparities logits colours colour_gradient disparity_gradient logit_gradient"),
    )


class Match(Structure):
    _fields_ = *_ON_CELLS, *_fields(c_void_p, "disparities features")


class Inconsistency(Structure):
    _fields_ = *_ON_CELLS, ("count", c_int), *_fields(c_void_p, "disparities features")


class Quantiles(Structure):
    _fields_ = (
        *_fields(c_int, "columns rows width height hypotheses count"),
        *_fields(c_void_p, "disparities probability quantiles"),
    )


class Attend(Structure):
    _fields_ = (
        *_fields(c_int, "columns rows width height heads views image_width image_height"),
        *_fields(c_void_p, "warps log_view_weights disparities"),
        *_fields(Rows, "images queries"),
        ("scores", c_void_p),
        ("output", Rows),
    )


class Splat(Structure):
    _fields_ = (
        *_fields(c_int, "columns rows width height image_width image_height"),
        *_fields(c_void_p, "warps disparities alphas appearance splatted"),
    )


class CompositeUnder(Structure):
    _fields_ = *_fields(c_int, "columns rows"), *_fields(c_void_p, "splatted alpha_before alpha_after features")
