"""The native kernels as functions of tensors. They have no gradients. The structs mirror the headers'."""

from collections.abc import Sequence
from ctypes import Structure, byref, c_char_p, c_float, c_int, c_void_p

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_common.rendering import Colour, Rendering
from quark_ns.cuda.build import library
from quark_ns.ldm import LayeredDepthMap
from quark_ns.sources import MAX_VIEWS, SourceViews, Texture


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _View(Structure):
    _fields_ = ("pixels", c_void_p), *_fields(c_int, "width height"), ("warp", c_float * 12), ("closeness", c_float)


class _Views(Structure):
    _fields_ = ("view", _View * MAX_VIEWS), ("count", c_int)


_JOB = *_fields(c_int, "columns rows"), ("views", _Views)


class _Composite(Structure):
    _fields_ = (
        *_JOB,
        *_fields(c_void_p, "depth_logits alpha_logits blend_logits"),
        *_fields(c_int, "layers width height"),
        *_fields(c_float, "near far"),
        ("background", c_float * 3),
        ("image", c_void_p),
    )


class _Sweep(Structure):
    _fields_ = *_JOB, *_fields(c_int, "width height"), ("cost", c_void_p)


class _Disagree(Structure):
    _fields_ = *_JOB, ("height", c_int), *_fields(c_void_p, "positions differences")


def composite(ldm: LayeredDepthMap, sources: SourceViews, background: Colour) -> Rendering:
    """Draws the LDM at the size of its target camera, from the full-size photos."""
    layers, views, height, width = ldm.blend_logits.shape
    if views != len(sources.cameras) or not ldm.depth_logits.shape == ldm.alpha_logits.shape == (layers, height, width):
        raise ValueError("The LDM's shapes disagree with each other, or with the number of sources.")
    frustum, target = sources.frustum, sources.frustum.camera
    logits = [part.detach().float().contiguous() for part in (ldm.depth_logits, ldm.alpha_logits, ldm.blend_logits)]
    image = logits[0].new_empty(5, target.height, target.width)
    job = _Composite(
        *(target.width, target.height, _views(sources, sources.photos)),
        *(part.data_ptr() for part in logits),
        *(layers, width, height, frustum.near, frustum.far, background, image.data_ptr()),
    )
    _run("composite", job, image.device)
    return Rendering(image[:3], image[3], image[4])


def sweep(sources: SourceViews, width: int, height: int, planes: int) -> Float[Tensor, "height width planes"]:
    """The matching cost on a grid over the target's frustum, farthest plane first."""
    cost = torch.empty(height, width, planes, device=sources.device)
    _run(
        "sweep",
        _Sweep(planes, height * width, _views(sources, sources.reduced), width, height, cost.data_ptr()),
        cost.device,
    )
    return cost


def disagreement(
    sources: SourceViews, positions: Float[Tensor, "layers height width"]
) -> Float[Tensor, "layers views height width"]:
    """How far each view's colour is from the views' mean, on these layers."""
    layers, height, width = positions.shape
    positions = positions.detach().float().contiguous()
    result = positions.new_empty(layers, len(sources.cameras), height, width)
    job = _Disagree(
        width, layers * height, _views(sources, sources.reduced), height, positions.data_ptr(), result.data_ptr()
    )
    _run("disagree", job, result.device)
    return result


def _views(sources: SourceViews, textures: Sequence[Texture]) -> _Views:
    views = [
        _View(texture.data_ptr(), texture.shape[1], texture.shape[0], tuple(np.ravel(warp)), closeness)
        for texture, warp, closeness in zip(textures, sources.warps, sources.closeness, strict=True)
    ]
    return _Views(tuple(views), len(views))


def _run(name: str, job: Structure, device: torch.device) -> None:
    kernel = getattr(library(device), name)
    kernel.restype = c_char_p
    if device.type == "cuda":
        with torch.cuda.device(device):
            error = kernel(byref(job), c_void_p(torch.cuda.current_stream().cuda_stream))
    else:
        error = kernel(byref(job), c_void_p(torch.get_num_threads()))
    if error:
        raise RuntimeError(f"The {name} kernel failed: {error.decode()}")
