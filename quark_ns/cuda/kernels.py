"""The native kernels as functions of tensors. Only `blend` has gradients.

The network's kernels take a batch, and launch once for each of its targets. The renderer's two draw one target.
"""

from ctypes import Structure, byref, c_char_p, c_void_p
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from quark_ns.cuda import structs
from quark_ns.cuda.build import library
from quark_ns.cuda.structs import PackedViews
from quark_ns.rendering.ldm import LayeredDepthMap, Layers

MATCH_FEATURES = 9
"""The features that `Match` in matching.h gives for each hypothesis."""
VIEW_FEATURES = 3
"""The features that `Inconsistency` in matching.h gives for each view."""
MAX_QUANTILES = 16
"""The most quantiles in one pass. They are held in registers."""
CHANNELS = 32
"""The number of feature channels that the fused kernels are compiled for."""


def can_fuse(features: Tensor, *others: Tensor) -> bool:
    """Whether `attend` and `render_to_views` can stand in for PyTorch. They have one width, and give no gradients."""
    needs_gradient = torch.is_grad_enabled() and any(one.requires_grad for one in (features, *others))
    return features.shape[-1] == CHANNELS and not needs_gradient


def attend(
    queries: Float[Tensor, "batch layers height width heads channels"],
    images: Float[Tensor, "batch views rows columns channels"],
    warps: Float[Tensor, "batch views 3 4"],
    disparities: Layers,
    log_view_weights: Float[Tensor, "batch views"],
    only_scores: bool = False,
) -> Tensor:
    """The attention output, in the queries' shape; or one head's scores, batch × layers × views × height × width."""
    (size, layers, height, width, heads, _), (_, views, rows, columns, _) = queries.shape, images.shape
    queries, images = (one.contiguous() if one.dtype == torch.bfloat16 else _plain(one) for one in (queries, images))
    result = disparities.new_empty(size, layers, views, height, width) if only_scores else torch.empty_like(queries)
    sizes = height * width, layers * heads, width, height, heads, views, columns, rows
    outputs = (result,) if only_scores else (None, result)
    _run_batch(structs.Attend, *sizes, *map(_plain, (warps, log_view_weights, disparities)), images, queries, *outputs)
    return result


def render_to_views(
    appearance: Float[Tensor, "batch layers height width channels"],
    alphas: Layers,
    disparities: Layers,
    warps: Float[Tensor, "batch views 3 4"],
    grid: tuple[int, int],
) -> Float[Tensor, "batch views rows columns channels+1"]:
    """Splats the layers into each view from the nearest on, and composites each under those before it."""
    (size, layers, height, width), views, warps = disparities.shape, warps.shape[1], _plain(warps)
    features, splatted = (warps.new_zeros(size, views, *grid, CHANNELS + extra) for extra in (0, 2))
    alpha, next_alpha = warps.new_zeros(2, size, views, *grid, 1)
    splat_sizes = height * width * CHANNELS, views, width, height, *grid[::-1]
    for layer in reversed(range(layers)):
        own = (_plain(part[:, layer]) for part in (disparities, alphas, appearance))
        _run_batch(structs.Splat, *splat_sizes, warps, *own, splatted.zero_())
        _run_batch(structs.CompositeUnder, grid[0] * grid[1] * CHANNELS, views, splatted, alpha, next_alpha, features)
        alpha, next_alpha = next_alpha, alpha
    del splatted
    return torch.cat([features, alpha], -1)


def match(views: PackedViews, disparities: Layers) -> Float[Tensor, "batch layers features height width"]:
    """The matching costs and other features that `Match` in matching.h lists, on these layers."""
    size, layers, height, width = disparities.shape
    features = disparities.new_empty(size, layers, MATCH_FEATURES, height, width)
    _run_batch(structs.Match, *_on_cells(views, disparities), _plain(disparities), features)
    return features


def inconsistency(
    views: PackedViews, disparities: Layers, count: int
) -> Float[Tensor, "batch views layers count height width"]:
    """How each view differs from the others on these layers: the first `count` features of `Inconsistency`."""
    size, layers, height, width = disparities.shape
    features = disparities.new_empty(size, views.count, layers, count, height, width)
    _run_batch(structs.Inconsistency, *_on_cells(views, disparities), count, _plain(disparities), features)
    return features


def quantiles(disparities: Layers, probability: Layers, count: int, rows: int, columns: int) -> Layers:
    """`count` evenly spaced quantiles of each cell's distribution, which is first upsampled to a grid of this size."""
    if count > MAX_QUANTILES or disparities.shape != probability.shape:
        raise ValueError(f"There must be at most {MAX_QUANTILES} quantiles, and a disparity for each probability.")
    size, hypotheses, height, width = disparities.shape
    result = disparities.new_empty(size, count, rows, columns)
    sizes = columns, rows, width, height, hypotheses, count
    _run_batch(structs.Quantiles, *sizes, _plain(disparities), _plain(probability), result)
    return result


def composite(ldm: LayeredDepthMap, views: PackedViews, size: tuple[int, int]) -> Float[Tensor, "6 height width"]:
    """Draws one LDM at this height and width. Its planes are premultiplied colour and coverage, alpha, and depth."""
    layers, count, height, width = ldm.blend_logits.shape
    if count != views.count or not ldm.depth_logits.shape == ldm.alpha_logits.shape == (layers, height, width):
        raise ValueError("The LDM's shapes disagree with each other, or with the number of sources.")
    logits = [_plain(part) for part in (ldm.depth_logits, ldm.alpha_logits, ldm.blend_logits)]
    image = logits[0].new_empty(6, *size)
    _run(structs.Composite, *size[::-1], views.table, *logits, layers, width, height, ldm.banded, image)
    return image


def blend(
    views: PackedViews,
    disparities: Float[Tensor, "layers height width"],
    logits: Float[Tensor, "layers views height width"],
) -> Float[Tensor, "layers 4 height width"]:
    """Each layer's colour and coverage, for one target. Neither coverage nor a feathered edge passes a gradient."""
    return _BlendFunction.apply(views, disparities, logits)


class _BlendFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, views: PackedViews, disparities: Tensor, logits: Tensor) -> Tensor:
        context.job = *_on_cells(views, disparities), _plain(disparities), _plain(logits)
        context.views = views  # The job points into its photos.
        colours = disparities.new_empty(len(disparities), 4, *disparities.shape[1:])
        _run(structs.Blend, *context.job, colours)
        return colours

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        disparities, logits = map(torch.empty_like, context.job[-2:])
        _run(structs.Blend, *context.job, None, _plain(gradient), disparities, logits)
        return None, disparities, logits


def _plain(tensor: Tensor) -> Tensor:
    return tensor.detach().float().contiguous()


def _on_cells(views: PackedViews, disparities: Layers) -> tuple[int, int, Tensor, int, int]:
    layers, height, width = disparities.shape[-3:]
    return height * width, layers, views.table, width, height


def _run_batch(job: type[Structure], *fields: Any) -> None:
    """Runs the job for each target. Every tensor among the fields has the batch as its first dimension."""
    for index in range(len(fields[-1])):
        _run(job, *(field[index] if isinstance(field, Tensor) else field for field in fields))


def _run(job: type[Structure], *fields: Any) -> None:
    """Runs the job on the device of its last field, which is an output."""
    arguments, device = job(*map(_as_field, (field[1] for field in job._fields_), fields)), fields[-1].device
    kernel = getattr(library(device), f"run_{job.__name__}")
    kernel.restype = c_char_p
    if device.type == "cuda":
        with torch.cuda.device(device):
            error = kernel(byref(arguments), c_void_p(torch.cuda.current_stream().cuda_stream))
    else:
        error = kernel(byref(arguments), c_void_p(torch.get_num_threads()))
    if error:
        raise RuntimeError(f"The {job.__name__} kernel failed: {error.decode()}")


def _as_field(kind: type, value: Any) -> Any:
    if kind is structs.Rows:
        return structs.Rows(value.data_ptr(), value.dtype == torch.bfloat16)
    return value.data_ptr() if isinstance(value, Tensor) else value
