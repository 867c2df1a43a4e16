"""Binary glTF with KHR_gaussian_splatting: one primitive of points, with an attribute for each part of a Gaussian."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from scipy.special import logit

from gs_ns.editing.transform import moved
from gs_ns.formats.arrays import as_bytes, from_arrays
from gs_ns.gaussians import MAX_SH_DEGREE, SH_DC, Gaussians
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.limits import require_at_most

_EXTENSION = "KHR_gaussian_splatting"
_HEADER, _CHUNK = struct.Struct("<4sII"), struct.Struct("<I4s")
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}
_POINTS, _VERTEX_DATA = 0, 34962
_HARMONICS = [
    f"{_EXTENSION}:SH_DEGREE_{degree}_COEF_{index}"
    for degree in range(MAX_SH_DEGREE + 1)
    for index in range(2 * degree + 1)
]
_ROTATION, _SCALE, _OPACITY = (f"{_EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))


def write(splats: Splats, path: Path) -> None:
    means, log_scales, quats, logits, sh = splats.gaussians
    shown = (sh[:, 0] * SH_DC + 0.5).clamp(0, 1)
    linear = torch.where(shown < 0.04045, shown / 12.92, ((shown + 0.055) / 1.055) ** 2.4)
    arrays = {
        "POSITION": means.numpy(),
        # What a viewer with no such extension shows, as points.
        "COLOR_0": as_bytes(torch.cat([linear, logits.sigmoid()[:, None]], 1).numpy() * 255),
        _ROTATION: quats.roll(-1, 1).numpy(),
        _SCALE: log_scales.exp().numpy(),
        _OPACITY: logits.sigmoid()[:, None].numpy(),
    } | dict(zip(_HARMONICS, sh.numpy().swapaxes(0, 1), strict=False))
    ends = np.cumsum([array.nbytes for array in arrays.values()]).tolist()
    accessors = [_accessor(index, array) for index, array in enumerate(arrays.values())]
    accessors[0] |= {"min": means.amin(0).tolist(), "max": means.amax(0).tolist()}
    primitive = {
        "mode": _POINTS,
        "attributes": {name: index for index, name in enumerate(arrays)},
        "extensions": {_EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
    }
    document = {
        "asset": {"version": "2.0", "generator": "quark-ns"},
        "extensionsUsed": [_EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": [
            {"buffer": 0, "byteOffset": end - array.nbytes, "byteLength": array.nbytes, "target": _VERTEX_DATA}
            for end, array in zip(ends, arrays.values(), strict=True)
        ],
        "buffers": [{"byteLength": ends[-1]}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    if (size := _HEADER.size + 2 * _CHUNK.size + len(text) + ends[-1]) >= 2**32:
        raise UserError(f"A .glb holds at most 4 GiB, and these {len(means):,} Gaussians need more.")
    with path.open("wb") as file:
        file.write(_HEADER.pack(b"glTF", 2, size) + _CHUNK.pack(len(text), b"JSON") + text)
        file.write(_CHUNK.pack(ends[-1], b"BIN\0"))
        for array in arrays.values():
            np.ascontiguousarray(array).tofile(file)


def _accessor(view: int, array: np.ndarray) -> dict[str, Any]:
    component = next(code for code, kind in _COMPONENTS.items() if array.dtype == kind)
    kind = next(name for name, width in _WIDTHS.items() if width == array.shape[1])
    accessor = {"bufferView": view, "componentType": component, "count": len(array), "type": kind}
    return accessor | ({"normalized": True} if array.dtype == np.uint8 else {})


def read(path: Path) -> Splats:
    data = np.memmap(path, mode="r").data
    (magic, _, size), (length, _) = _HEADER.unpack_from(data), _CHUNK.unpack_from(data, _HEADER.size)
    if magic != b"glTF" or size > len(data):
        raise ValueError("its header does not fit it")
    start = _HEADER.size + _CHUNK.size
    document, binary = json.loads(bytes(data[start : start + length])), data[start + length + _CHUNK.size :]
    if unknown := set(document.get("extensionsRequired", ())) - {_EXTENSION, "KHR_mesh_quantization"}:
        raise UserError(f"{path} needs the glTF extensions {', '.join(sorted(unknown))}, which are not supported.")

    parts, total = [], 0
    pending = [(index, np.eye(4)) for index in document["scenes"][document.get("scene", 0)]["nodes"]]
    for _ in document["nodes"]:  # A tree visits each once, and a cycle would never end.
        if not pending:
            break
        index, above = pending.pop()
        node = document["nodes"][index]
        matrix = above @ _matrix(node)
        pending += [(child, matrix) for child in node.get("children", ())]
        for primitive in document["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
            if _EXTENSION in primitive.get("extensions", ()):
                total += document["accessors"][primitive["attributes"]["POSITION"]]["count"]
                require_at_most("Gaussians", total, path)
                parts.append(moved(_primitive(document, binary, primitive["attributes"]), matrix))
    if not parts:
        raise UserError(f"{path} holds no splats: none of its meshes has {_EXTENSION}.")
    degree = max(part.sh_degree for part in parts)
    return Splats(Gaussians(*map(torch.cat, zip(*(part.with_sh_degree(degree) for part in parts), strict=True))))


def _matrix(node: dict[str, Any]) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    matrix = np.reshape(node["matrix"], (4, 4)).T.astype(float) if "matrix" in node else matrix
    if not np.linalg.cond(matrix[:3, :3]) < 1.001:
        raise ValueError("a node stretches its splats unevenly")
    return matrix


def _primitive(document: dict[str, Any], binary: memoryview, attributes: dict[str, int]) -> Gaussians:
    def values(name: str) -> np.ndarray:
        accessor = document["accessors"][attributes[name]]
        view, kind = document["bufferViews"][accessor["bufferView"]], np.dtype(_COMPONENTS[accessor["componentType"]])
        width, offset = _WIDTHS[accessor["type"]], view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        strides = max(view.get("byteStride", 0), width * kind.itemsize), kind.itemsize
        array = np.ndarray((accessor["count"], width), kind, binary, offset, strides)
        return array / np.iinfo(kind).max if accessor.get("normalized") else array

    with np.errstate(all="ignore"):
        scales = np.log(values(_SCALE))
    sh = np.stack([values(name) for name in _HARMONICS if name in attributes], 1)
    logits = logit(values(_OPACITY)[:, 0].clip(0, 1))
    return from_arrays(values("POSITION"), scales, np.roll(values(_ROTATION), 1, 1), logits, sh)
