"""The native kernels as functions of tensors. Only `blend` has gradients. The structs mirror the headers'."""

from collections.abc import Callable, Sequence
from ctypes import Structure, byref, c_char_p, c_float, c_int, c_void_p
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from quark_ns.cuda.build import library
from quark_ns.rendering.cuda_graphs import fed
from quark_ns.rendering.ldm import LayeredDepthMap, Layers
from quark_ns.sources.pyramids import Texture
from quark_ns.sources.source_views import MAX_VIEWS, SourceViews

WEIGHTINGS, MATCH_FEATURES, VIEW_FEATURES, MAX_QUANTILES = 4, 9, 3, 16
CHANNELS = 32

Weigh = Callable[[SourceViews], Float[np.ndarray, "weightings views"]]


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
    _fields_ = (
        ("view", _View * MAX_VIEWS),
        ("count", c_int),
        *_fields(c_float, "near far"),
        ("weights", c_float * MAX_VIEWS * WEIGHTINGS),
    )


class _Rows(Structure):
    _fields_ = ("data", c_void_p), ("halves", c_int)


_JOB = *_fields(c_int, "columns rows"), ("views", c_void_p)
_ON_CELLS = *_JOB, *_fields(c_int, "width height")


class _Composite(Structure):
    _fields_ = (
        *_JOB,
        *_fields(c_void_p, "depth_logits alpha_logits blend_logits"),
        *_fields(c_int, "layers width height banded"),
        ("image", c_void_p),
    )


class _Blend(Structure):
    _fields_ = (
        *_ON_CELLS,
        *_fields(c_void_p, "positions logits colours colour_gradient position_gradient logit_gradient"),
    )


class _Match(Structure):
    _fields_ = *_ON_CELLS, *_fields(c_void_p, "positions features")


class _Disagree(Structure):
    _fields_ = *_ON_CELLS, ("count", c_int), *_fields(c_void_p, "positions features")


class _Quantiles(Structure):
    _fields_ = (
        *_fields(c_int, "columns rows width height hypotheses count"),
        *_fields(c_void_p, "positions probability quantiles"),
    )


class _Attend(Structure):
    _fields_ = (
        *_fields(c_int, "columns rows width height heads views image_width image_height"),
        *_fields(c_void_p, "warps log_fades positions"),
        *_fields(_Rows, "images queries"),
        ("scores", c_void_p),
        ("heard", _Rows),
    )


class _Splat(Structure):
    _fields_ = (
        *_fields(c_int, "columns rows width height image_width image_height"),
        *_fields(c_void_p, "warps positions alphas appearance splatted"),
    )


class _Behind(Structure):
    _fields_ = *_fields(c_int, "columns rows"), *_fields(c_void_p, "splatted covered covering features")


def suffices(features: Tensor, *others: Tensor) -> bool:
    """Whether the kernels for features can stand in for PyTorch: they have one width, and give no gradients."""
    needs_gradient = torch.is_grad_enabled() and any(one.requires_grad for one in (features, *others))
    return features.shape[-1] == CHANNELS and not needs_gradient


def attend(
    queries: Float[Tensor, "layers height width heads channels"],
    images: Float[Tensor, "views rows columns channels"],
    warps: Float[Tensor, "views 3 4"],
    positions: Layers,
    log_fades: Float[Tensor, " views"],
    only_scores: bool = False,
) -> Tensor:
    """What each query hears, in its shape; or for one head its scores, as layers × views × height × width."""
    (layers, height, width, heads, _), (views, rows, columns, _) = queries.shape, images.shape
    queries, images = (one.contiguous() if one.dtype == torch.bfloat16 else _plain(one) for one in (queries, images))
    result = positions.new_empty(layers, views, height, width) if only_scores else torch.empty_like(queries)
    sizes = height * width, layers * heads, width, height, heads, views, columns, rows
    outputs = (result,) if only_scores else (None, result)
    _run(_Attend, *sizes, _plain(warps), _plain(log_fades), _plain(positions), images, queries, *outputs)
    return result


def render_to_views(
    appearance: Float[Tensor, "layers height width channels"],
    alphas: Layers,
    positions: Layers,
    warps: Float[Tensor, "views 3 4"],
    grid: tuple[int, int],
) -> Float[Tensor, "views rows columns channels+1"]:
    (_, height, width), views, pixels, warps = positions.shape, len(warps), grid[0] * grid[1], _plain(warps)
    features, splatted = (warps.new_zeros(views, *grid, CHANNELS + extra) for extra in (0, 2))
    covered, covering = warps.new_zeros(2, views, *grid, 1)
    for layer in reversed(range(len(positions))):
        own = (_plain(part[layer]) for part in (positions, alphas, appearance))
        _run(_Splat, height * width * CHANNELS, views, width, height, *grid[::-1], warps, *own, splatted.zero_())
        _run(_Behind, pixels * CHANNELS, views, splatted, covered, covering, features)
        covered, covering = covering, covered
    del splatted
    return torch.cat([features, covered], -1)


def composite(ldm: LayeredDepthMap, sources: SourceViews) -> Float[Tensor, "6 height width"]:
    """Colour and cover, each times alpha, then alpha and depth, at the size of the target camera."""
    layers, views, height, width = ldm.blend_logits.shape
    if views != len(sources.cameras) or not ldm.depth_logits.shape == ldm.alpha_logits.shape == (layers, height, width):
        raise ValueError("The LDM's shapes disagree with each other, or with the number of sources.")
    target = sources.frustum.camera
    logits = [_plain(part) for part in (ldm.depth_logits, ldm.alpha_logits, ldm.blend_logits)]
    image = logits[0].new_empty(6, target.height, target.width)
    size = target.width, target.height, _views(sources, None)
    _run(_Composite, *size, *logits, layers, width, height, ldm.banded, image)
    return image


class _BlendFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, sources: SourceViews, positions: Tensor, logits: Tensor) -> Tensor:
        context.job = *_on_cells(_views(sources, None), positions), _plain(positions), _plain(logits)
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


def match(sources: SourceViews, positions: Layers, weigh: Weigh) -> Float[Tensor, "layers features height width"]:
    """What `Match` in matching.h lists, on these layers."""
    layers, height, width = positions.shape
    features = positions.new_empty(layers, MATCH_FEATURES, height, width)
    _run(_Match, *_on_cells(_views(sources, 2 * width, weigh), positions), _plain(positions), features)
    return features


def disagreement(
    sources: SourceViews, positions: Layers, count: int
) -> Float[Tensor, "views layers count height width"]:
    """The first `count` of what `Disagree` in matching.h lists, on these layers."""
    layers, height, width = positions.shape
    features = positions.new_empty(len(sources.cameras), layers, count, height, width)
    views = _views(sources, width, lambda own: np.sqrt(own.closeness)[None])
    _run(_Disagree, *_on_cells(views, positions), count, _plain(positions), features)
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


def _on_cells(views: Tensor, positions: Layers) -> tuple[int, int, Tensor, int, int]:
    layers, height, width = positions.shape
    return height * width, layers, views, width, height


def _views(sources: SourceViews, columns: int | None, weigh: Weigh = lambda _: np.zeros((0, 0))) -> Tensor:
    """A `Views` on the device, of the photos for matching on a grid of so many columns, or else of the full ones."""

    def packed(own: SourceViews) -> Tensor:
        textures: Sequence[Texture] = own.photos if columns is None else own.for_matching(columns)
        views = [
            _View(texture.data_ptr(), texture.shape[1], texture.shape[0], tuple(np.ravel(warp)), tuple(gain), fade)
            for texture, warp, gain, fade in zip(textures, own.warps, own.gains, own.fades, strict=True)
        ]
        whole = _Views(tuple(views), len(views), own.frustum.near, own.frustum.far, tuple(map(tuple, weigh(own))))
        return torch.from_numpy(np.frombuffer(bytearray(whole), np.int64))

    return fed(sources, packed)


def _field(kind: type, value: Any) -> Any:
    if kind is _Rows:
        return _Rows(value.data_ptr(), value.dtype == torch.bfloat16)
    return value.data_ptr() if isinstance(value, Tensor) else value


def _run(kind: type[Structure], *fields: Any) -> None:
    """Runs on the device of the last field, which is an output."""
    job, device = kind(*map(_field, (field[1] for field in kind._fields_), fields)), fields[-1].device
    kernel = getattr(library(device), f"run{kind.__name__}")
    kernel.restype = c_char_p
    if device.type == "cuda":
        with torch.cuda.device(device):
            error = kernel(byref(job), c_void_p(torch.cuda.current_stream().cuda_stream))
    else:
        error = kernel(byref(job), c_void_p(torch.get_num_threads()))
    if error:
        raise RuntimeError(f"The {kind.__name__[1:]} kernel failed: {error.decode()}")
