"""The 3DGS authors' PLY. Reading also takes the compressed kind, which is not always named as such."""

from pathlib import Path

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from plyfile import PlyData, PlyElement

from gs_ns.formats import compressed
from gs_ns.formats.arrays import from_arrays
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.layouts.ply import read_ply, vertex_count
from ns_common.limits import require_at_most

_ANTIALIASED = "SplatRenderMode: mip"


def read(path: Path) -> Splats:
    require_at_most("Gaussians", vertex_count(path), path)
    file = read_ply(path)
    antialiased = _ANTIALIASED in file.comments
    if "chunk" in file:
        return Splats(compressed.read_ply(path), antialiased)
    vertices = file["vertex"].data
    if "opacity" not in vertices.dtype.names:
        raise UserError(f"{path} holds points or a mesh, not splats: its vertices have no opacity.")

    def columns(names: list[str]) -> np.ndarray:
        return structured_to_unstructured(vertices[names], np.float32) if names else np.zeros((len(vertices), 0))

    rest = sum(name.startswith("f_rest_") for name in vertices.dtype.names)
    means, dc, higher, logits, scales, quats = map(columns, _names(rest))
    sh = np.concatenate([dc[:, None], higher.reshape(len(dc), 3, rest // 3).swapaxes(1, 2)], 1, dtype=np.float32)
    return Splats(from_arrays(means, scales, quats, logits[:, 0], sh), antialiased)


def write(splats: Splats, path: Path) -> None:
    means, scales, quats, logits, sh = splats.gaussians
    names = [name for group in _names(3 * sh.shape[1] - 3) for name in group]
    table = torch.cat([means, sh[:, 0], sh[:, 1:].mT.flatten(1), logits[:, None], scales, quats], 1)
    vertices = table.numpy().view([(name, "<f4") for name in names])[:, 0]
    PlyData([PlyElement.describe(vertices, "vertex")], comments=[_ANTIALIASED] * splats.antialiased).write(path)


def _names(rest: int) -> list[list[str]]:
    def numbered(name: str, count: int) -> list[str]:
        return [f"{name}_{index}" for index in range(count)]

    return [
        [*"xyz"],
        numbered("f_dc", 3),
        numbered("f_rest", rest),
        ["opacity"],
        numbered("scale", 3),
        numbered("rot", 4),
    ]
