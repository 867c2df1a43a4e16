"""Binary glTF with KHR_gaussian_splatting: one primitive of points, with an attribute for each part of a Gaussian."""

import json
import struct
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from scipy.special import logit

from gs_ns.editing.transform import Similarity, moved, translation
from gs_ns.formats import spz
from gs_ns.formats.arrays import as_bytes, from_arrays
from gs_ns.formats.coordinates import LUF, StoredSplats, choose_offset
from gs_ns.gaussians import SH_DC, Gaussians
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.limits import require_at_most

_EXTENSION = "KHR_gaussian_splatting"
_SPZ_EXTENSIONS = "KHR_gaussian_splatting_compression_spz_2", "KHR_spz_gaussian_splats_compression"
"""The extension that puts an SPZ in place of the attributes, and its earlier draft, which Cesium's tiles also use."""
_SUPPORTED = {_EXTENSION, *_SPZ_EXTENSIONS, "KHR_mesh_quantization", "KHR_materials_unlit"}
"""The extensions that a file may require. Splats are unlit in any case."""
_ROTATION = f"{_EXTENSION}:ROTATION"
_SCALE = f"{_EXTENSION}:SCALE"
_OPACITY = f"{_EXTENSION}:OPACITY"
_HEADER = struct.Struct("<4sII")
"""The magic number, the version, and the file's size in bytes."""
_CHUNK = struct.Struct("<I4s")
"""What precedes a chunk: its size in bytes, and its type."""
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5126: "<f4"}
"""NumPy's name for each componentType of an accessor."""
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}
"""The number of components in each type of accessor."""
_POINTS = 0
"""The mode of a primitive that is a list of points."""
_ARRAY_BUFFER = 34962
"""The target of a buffer view that holds vertex attributes."""


def _sh_attributes() -> Iterator[str]:
    """Yields the name of each coefficient's attribute, in order and without end."""
    for degree in count():
        for index in range(2 * degree + 1):
            yield f"{_EXTENSION}:SH_DEGREE_{degree}_COEF_{index}"


def write(splats: Splats, path: Path) -> None:
    means, log_scales, quats, logits, sh = splats.gaussians
    srgb = (sh[:, 0] * SH_DC + 0.5).clamp(0, 1)
    linear = torch.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    arrays = {
        "POSITION": means.numpy(),
        # A viewer without the extension shows points of this colour.
        "COLOR_0": as_bytes(torch.cat([linear, logits.sigmoid()[:, None]], 1).numpy() * 255),
        _ROTATION: quats.roll(-1, 1).numpy(),
        _SCALE: log_scales.exp().numpy(),
        _OPACITY: logits.sigmoid()[:, None].numpy(),
    } | dict(zip(_sh_attributes(), sh.numpy().swapaxes(0, 1), strict=False))
    ends = np.cumsum([array.nbytes for array in arrays.values()]).tolist()
    accessors = [_accessor(index, array) for index, array in enumerate(arrays.values())]
    accessors[0] |= {"min": means.amin(0).tolist(), "max": means.amax(0).tolist()}
    primitive: dict[str, Any] = {
        "mode": _POINTS,
        "attributes": {name: index for index, name in enumerate(arrays)},
        "extensions": {_EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
    }
    if splats.antialiased:  # The extension has no such flag, so other programs will not see it.
        primitive["extras"] = {"antialiased": True}
    document = {
        "asset": {"version": "2.0", "generator": "quark-ns"},
        "extensionsUsed": [_EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": [
            {"buffer": 0, "byteOffset": end - array.nbytes, "byteLength": array.nbytes, "target": _ARRAY_BUFFER}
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
            file.write(np.ascontiguousarray(array).data)


def _accessor(view: int, array: np.ndarray) -> dict[str, Any]:
    component = next(code for code, kind in _COMPONENTS.items() if array.dtype == kind)
    kind = next(name for name, width in _WIDTHS.items() if width == array.shape[1])
    accessor = {"bufferView": view, "componentType": component, "count": len(array), "type": kind}
    return accessor | ({"normalized": True} if array.dtype == np.uint8 else {})


def read(path: Path) -> StoredSplats:
    """Reads all the splats of the default scene, each where its node puts it."""
    document, binary = _chunks(path)
    if unknown := set(document.get("extensionsRequired", ())) - _SUPPORTED:
        raise UserError(f"{path} needs the glTF extensions {', '.join(sorted(unknown))}, which are not supported.")
    parts, matrices, total = [], [], 0
    for primitive, matrix in _primitives(document):
        if {_EXTENSION, *_SPZ_EXTENSIONS} & set(primitive.get("extensions", ())):
            total += document["accessors"][primitive["attributes"]["POSITION"]]["count"]
            require_at_most("Gaussians", total, path)
            parts.append(_splats(document, binary, primitive, path))
            matrices.append(matrix)
    if not parts:
        raise UserError(f"{path} holds no splats: none of its meshes has {_EXTENSION}.")
    offset = choose_offset(parts[0].gaussians.means.numpy(), matrices[0])
    degree = max(part.gaussians.sh_degree for part in parts)
    placed = (
        moved(part.gaussians, translation(np.negative(offset)) @ matrix).with_sh_degree(degree)
        for part, matrix in zip(parts, matrices, strict=True)
    )
    gaussians = Gaussians(*map(torch.cat, zip(*placed, strict=True)))
    return StoredSplats(Splats(gaussians, all(part.antialiased for part in parts)), LUF, offset)


def _chunks(path: Path) -> tuple[dict[str, Any], memoryview]:
    """Returns the JSON document and the binary buffer."""
    data = np.memmap(path, mode="r").data
    (magic, _, size), (length, _) = _HEADER.unpack_from(data), _CHUNK.unpack_from(data, _HEADER.size)
    if magic != b"glTF" or size > len(data):
        raise ValueError("its header does not fit it")
    start = _HEADER.size + _CHUNK.size
    return json.loads(bytes(data[start : start + length])), data[start + length + _CHUNK.size :]


def _primitives(document: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Similarity]]:
    """Yields each primitive of the default scene, with the transform from its node to the world."""
    pending = [(index, np.eye(4)) for index in document["scenes"][document.get("scene", 0)]["nodes"]]
    for _ in document["nodes"]:  # A tree visits each node once, and a cycle would never end.
        if not pending:
            break
        index, parent = pending.pop()
        node = document["nodes"][index]
        matrix = parent @ _matrix(node)
        pending += [(child, matrix) for child in node.get("children", ())]
        for primitive in document["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
            yield primitive, matrix


def _matrix(node: dict[str, Any]) -> Similarity:
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    matrix = np.reshape(node["matrix"], (4, 4)).T.astype(float) if "matrix" in node else matrix
    if not np.linalg.cond(matrix[:3, :3]) < 1.001:
        raise ValueError("a node stretches its splats unevenly")
    return matrix


def _splats(document: dict[str, Any], binary: memoryview, primitive: dict[str, Any], path: Path) -> Splats:
    """Decodes one primitive. An SPZ's numbers are taken as they are, in the node's axes, as Cesium takes them."""
    extensions = primitive["extensions"] | primitive["extensions"].get(_EXTENSION, {}).get("extensions", {})
    for name in _SPZ_EXTENSIONS:
        if name in extensions:
            view = document["bufferViews"][extensions[name]["bufferView"]]
            return spz.decode(bytes(binary[view.get("byteOffset", 0) :][: view["byteLength"]]), path).splats
    extras = primitive.get("extras")
    antialiased = isinstance(extras, dict) and extras.get("antialiased") is True
    return Splats(_from_attributes(document, binary, primitive["attributes"]), antialiased)


def _from_attributes(document: dict[str, Any], binary: memoryview, attributes: dict[str, int]) -> Gaussians:
    def values(name: str) -> np.ndarray:
        accessor = document["accessors"][attributes[name]]
        view, kind = document["bufferViews"][accessor["bufferView"]], np.dtype(_COMPONENTS[accessor["componentType"]])
        width, offset = _WIDTHS[accessor["type"]], view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        strides = max(view.get("byteStride", 0), width * kind.itemsize), kind.itemsize
        array = np.ndarray((accessor["count"], width), kind, binary, offset, strides)
        return array / np.iinfo(kind).max if accessor.get("normalized") else array

    with np.errstate(all="ignore"):
        scales = np.log(values(_SCALE))
    sh = np.stack([values(name) for name in takewhile(attributes.__contains__, _sh_attributes())], 1)
    logits = logit(values(_OPACITY)[:, 0].clip(0, 1))
    return from_arrays(values("POSITION"), scales, np.roll(values(_ROTATION), 1, 1), logits, sh)
