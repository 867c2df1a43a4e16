"""The native kernels as functions of tensors. Only `blend` has gradients. The structs mirror the headers'."""

from collections.abc import Sequence
from ctypes import Structure, byref, c_char_p, c_float, c_int, c_void_p
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from quark_ns.cuda.build import library
from quark_ns.ldm import LayeredDepthMap, Layers
from quark_ns.sources import MAX_VIEWS, SourceViews
from quark_ns.textures import Texture

WEIGHTINGS, MATCH_FEATURES, VIEW_FEATURES, MAX_QUANTILES = 4, 9, 3, 16


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _View(Structure):
    _fields_ = (
        ("pixels", c_void_p),
        *_fields(c_int, "width height"),
        ("warp", c_float * 12),
        ("gain", c_float * 3),
        ("fade", c_float),
    )


class _Views(Structure):
    _fields_ = ("view", _View * MAX_VIEWS), ("count", c_int)


_JOB = *_fields(c_int, "columns rows"), ("views", _Views)
_ON_CELLS = *_JOB, *_fields(c_int, "width height")


class _Composite(Structure):
    _fields_ = (
        *_JOB,
        *_fields(c_void_p, "depth_logits alpha_logits blend_logits"),
        *_fields(c_int, "layers width height banded"),
        *_fields(c_float, "near far"),
        ("image", c_void_p),
    )


class _Blend(Structure):
    _fields_ = (
        *_ON_CELLS,
        *_fields(c_void_p, "positions logits colours colour_gradient position_gradient logit_gradient"),
    )


class _Match(Structure):
    _fields_ = *_ON_CELLS, ("weights", c_float * MAX_VIEWS * WEIGHTINGS), *_fields(c_void_p, "positions features")


class _Disagree(Structure):
    _fields_ = *_ON_CELLS, ("count", c_int), ("weights", c_float * MAX_VIEWS), *_fields(c_void_p, "positions features")


class _Quantiles(Structure):
    _fields_ = (
        *_fields(c_int, "columns rows width height hypotheses count"),
        *_fields(c_void_p, "positions probability quantiles"),
    )


def composite(ldm: LayeredDepthMap, sources: SourceViews) -> Float[Tensor, "6 height width"]:
    """Colour and cover, each times alpha, then alpha and depth, at the size of the target camera."""
    layers, views, height, width = ldm.blend_logits.shape
    if views != len(sources.cameras) or not ldm.depth_logits.shape == ldm.alpha_logits.shape == (layers, height, width):
        raise ValueError("The LDM's shapes disagree with each other, or with the number of sources.")
    frustum, target = sources.frustum, sources.frustum.camera
    logits = [_plain(part) for part in (ldm.depth_logits, ldm.alpha_logits, ldm.blend_logits)]
    image = logits[0].new_empty(6, target.height, target.width)
    size = target.width, target.height, _views(sources, sources.photos)
    _run(_Composite, *size, *logits, layers, width, height, ldm.banded, frustum.near, frustum.far, image)
    return image


class _BlendFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sources: SourceViews, positions: Tensor, logits: Tensor) -> Tensor:
        context.job = *_on_cells(sources, sources.photos, positions), _plain(positions), _plain(logits)
        context.sources = sources  # The job points into its photos.
        colours = positions.new_empty(len(positions), 4, *positions.shape[1:])
        _run(_Blend, *context.job, colours)
        return colours

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        positions, logits = map(torch.empty_like, context.job[-2:])
        _run(_Blend, *context.job, None, _plain(gradient), positions, logits)
        return None, positions, logits


def blend(
    sources: SourceViews, positions: Layers, logits: Float[Tensor, "layers views height width"]
) -> Float[Tensor, "layers 4 height width"]:
    """Each layer's colour and cover. Neither the cover nor a photo's feathered edge passes a gradient."""
    return _BlendFunction.apply(sources, positions, logits)


def match(
    sources: SourceViews, positions: Layers, weights: Float[np.ndarray, "weightings views"]
) -> Float[Tensor, "layers features height width"]:
    """What `Match` in matching.h lists, on these layers."""
    layers, height, width = positions.shape
    features = positions.new_empty(layers, MATCH_FEATURES, height, width)
    job = _on_cells(sources, sources.for_matching(2 * width), positions)
    _run(_Match, *job, tuple(map(tuple, weights)), _plain(positions), features)
    return features


def disagreement(
    sources: SourceViews, positions: Layers, count: int
) -> Float[Tensor, "views layers count height width"]:
    """The first `count` of what `Disagree` in matching.h lists, on these layers."""
    layers, height, width = positions.shape
    features = positions.new_empty(len(sources.cameras), layers, count, height, width)
    job = _on_cells(sources, sources.for_matching(width), positions)
    _run(_Disagree, *job, count, tuple(np.sqrt(sources.closeness)), _plain(positions), features)
    return features


def quantiles(positions: Layers, probability: Layers, count: int, rows: int, columns: int) -> Layers:
    """`count` layers on a grid of this size, each with an equal share of the probability round it."""
    if count > MAX_QUANTILES or positions.shape != probability.shape:
        raise ValueError(f"There must be at most {MAX_QUANTILES} quantiles, and a position for each probability.")
    hypotheses, height, width = positions.shape
    result = positions.new_empty(count, rows, columns)
    _run(_Quantiles, columns, rows, width, height, hypotheses, count, _plain(positions), _plain(probability), result)
    return result


def _plain(tensor: Tensor) -> Tensor:
    return tensor.detach().float().contiguous()


def _on_cells(
    sources: SourceViews, textures: Sequence[Texture], positions: Layers
) -> tuple[int, int, _Views, int, int]:
    layers, height, width = positions.shape
    return height * width, layers, _views(sources, textures), width, height


def _views(sources: SourceViews, textures: Sequence[Texture]) -> _Views:
    views = [
        _View(texture.data_ptr(), texture.shape[1], texture.shape[0], tuple(np.ravel(warp)), tuple(gain), fade)
        for texture, warp, gain, fade in zip(textures, sources.warps, sources.gains, sources.fades, strict=True)
    ]
    return _Views(tuple(views), len(views))


def _run(kind: type[Structure], *fields: Any) -> None:
    """Runs on the device of the last field, which is an output."""
    job, device = (
        kind(*(field.data_ptr() if isinstance(field, Tensor) else field for field in fields)),
        fields[-1].device,
    )
    kernel = getattr(library(device), f"run{kind.__name__}")
    kernel.restype = c_char_p
    if device.type == "cuda":
        with torch.cuda.device(device):
            error = kernel(byref(job), c_void_p(torch.cuda.current_stream().cuda_stream))
    else:
        error = kernel(byref(job), c_void_p(torch.get_num_threads()))
    if error:
        raise RuntimeError(f"The {kind.__name__[1:]} kernel failed: {error.decode()}")
