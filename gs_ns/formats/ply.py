"""The 3DGS authors' PLY, and other programs' variants of it.

Reading also takes the compressed kind, which is not always named as such.
"""

import math
import re
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from numpy.lib.recfunctions import structured_to_unstructured
from plyfile import PlyData, PlyElement
from scipy.special import logit

from gs_ns.editing.transform import Similarity, translation
from gs_ns.formats import compressed_ply
from gs_ns.formats.arrays import from_arrays
from gs_ns.formats.coordinates import NO_OFFSET, RDF, Offset, StoredSplats, axes_with_up, choose_offset
from gs_ns.gaussians import SH_DC
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.layouts.ply import read_ply, vertex_count
from ns_common.limits import require_at_most

_NAMED_UP = {"x": "1 0 0", "y": "0 -1 0", "z": "0 0 1"}
"""What `Vertical axis` means by a letter. ns-export writes z. Brush writes y for a PLY's usual axes, where −y is up."""
_SURFEL_THICKNESS = 1e-3
"""The third scale that a 2D Gaussian is given, as a share of its smaller one. It is flat to the eye."""


def read(path: Path) -> StoredSplats:
    require_at_most("Gaussians", vertex_count(path), path)
    file = read_ply(path)
    # plyfile gives an element the comments that follow its line.
    comments = [line.strip().lower() for part in (file, *file.elements) for line in part.comments]
    antialiased, axes = _is_antialiased(comments), _axes(comments, path)
    if "chunk" in file:
        return StoredSplats(Splats(compressed_ply.decode(file), antialiased), axes)
    vertices = file["vertex"].data
    if not {"opacity", "opacity_linear"} & set(_properties(vertices)):
        raise UserError(f"{path} holds points or a mesh, not splats: its vertices have no opacity.")
    means, offset = _positions(vertices)
    quats = _columns(vertices, _numbered("rot", 4))
    gaussians = from_arrays(means, _log_scales(vertices), quats, _logit_opacities(vertices), _sh(vertices))
    return StoredSplats(Splats(gaussians, antialiased), axes, offset)


def write(splats: Splats, path: Path) -> None:
    means, scales, quats, logits, sh = splats.gaussians
    colours = _numbered("f_dc", 3) + _numbered("f_rest", 3 * sh.shape[1] - 3)
    names = [*"xyz", *colours, "opacity", *_numbered("scale", 3), *_numbered("rot", 4)]
    table = torch.cat([means, sh[:, 0], sh[:, 1:].mT.flatten(1), logits[:, None], scales, quats], 1)
    vertices = table.numpy().view([(name, "<f4") for name in names])[:, 0]
    comments = [compressed_ply.ANTIALIASED_COMMENT] if splats.antialiased else []
    PlyData([PlyElement.describe(vertices, "vertex")], comments=comments).write(path)


def _last_value(comments: list[str], key: str) -> str | None:
    """Returns the value of the last comment that reads `key: value` or `key=value`. The key is a pattern."""
    matches = [match for comment in comments if (match := re.fullmatch(rf"(?:{key})\s*[:=]\s*(.*)", comment))]
    return matches[-1][1] if matches else None


def _is_antialiased(comments: list[str]) -> bool:
    """Brush and PlayCanvas write `SplatRenderMode: mip`, and Postshot `postshot.anti_aliasing=1`."""
    return _last_value(comments, r"splatrendermode|postshot\.anti_aliasing") in ("mip", "1")


def _axes(comments: list[str], path: Path) -> Similarity:
    """Reads the `Vertical axis` comment, which holds a letter or, from Brush, the direction that is up."""
    if (stated := _last_value(comments, "vertical axis")) is None:
        return RDF
    numbers = re.findall(r"[-+]?\d*\.?\d+(?:e[-+]?\d+)?", _NAMED_UP.get(stated, stated))
    up = np.array(numbers, float)
    if len(up) != 3 or not 0 < np.abs(up).max() < math.inf:
        print(f"{path} gives its vertical axis as {stated!r}, which names no direction. Taking -y to be up.")
        return RDF
    return axes_with_up(up / np.abs(up).max())


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{index}" for index in range(count)]


def _properties(vertices: np.ndarray) -> tuple[str, ...]:
    return vertices.dtype.names or ()


def _columns(vertices: np.ndarray, names: list[str]) -> Float[np.ndarray, "n columns"]:
    return structured_to_unstructured(vertices[names], np.float32) if names else np.zeros((len(vertices), 0))


def _positions(vertices: np.ndarray) -> tuple[Float[np.ndarray, "n 3"], Offset]:
    """Returns the positions relative to an offset, which they need only if they are map coordinates in 64 bits."""
    positions = structured_to_unstructured(vertices[[*"xyz"]])
    if positions.dtype.itemsize < 8 or not len(positions):
        return positions, NO_OFFSET
    centre = np.nanmedian(positions, 0)
    offset = choose_offset(positions - centre, translation(centre))
    return positions - offset, offset


def _log_scales(vertices: np.ndarray) -> Float[np.ndarray, "n 3"]:
    """2D Gaussian Splatting stores only two, since its Gaussians are discs."""
    if "scale_2" in _properties(vertices):
        return _columns(vertices, _numbered("scale", 3))
    in_plane = _columns(vertices, _numbered("scale", 2))
    return np.column_stack([in_plane, in_plane.min(1) + math.log(_SURFEL_THICKNESS)])


def _logit_opacities(vertices: np.ndarray) -> Float[np.ndarray, " n"]:
    """splat-transform's `opacity_linear` is the opacity itself. It passes 1 where Gaussians have been merged."""
    if "opacity_linear" in _properties(vertices):
        return logit(vertices["opacity_linear"].clip(0, 1))
    return vertices["opacity"]


def _sh(vertices: np.ndarray) -> Float[np.ndarray, "n coefficients 3"]:
    """`ns-export --ply-color-mode rgb` stores a colour in bytes in place of the harmonics."""
    names = _properties(vertices)
    if "f_dc_0" not in names and "red" in names:
        return (_columns(vertices, ["red", "green", "blue"])[:, None] / 255 - 0.5) / SH_DC
    count = sum(name.startswith("f_rest_") for name in names)
    higher = _columns(vertices, _numbered("f_rest", count)).reshape(len(vertices), 3, count // 3).swapaxes(1, 2)
    return np.concatenate([_columns(vertices, _numbered("f_dc", 3))[:, None], higher], 1, dtype=np.float32)
