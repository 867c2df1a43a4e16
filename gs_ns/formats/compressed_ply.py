"""PlayCanvas's compressed PLY, which quantises chunks of 256 Gaussians within their bounds. gsply packs it."""

import io
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement

from gs_ns.formats.arrays import CHUNK, from_gsply, spatially_sorted, to_gsply
from gs_ns.gaussians import Gaussians
from gs_ns.splats import Splats

ANTIALIASED_COMMENT = "SplatRenderMode: mip"
"""The comment by which a PLY of either kind says that it is antialiased, in the spelling of Brush and PlayCanvas."""
_BOUNDS = [
    f"{end}_{name}"
    for names in ("xyz", ("scale_x", "scale_y", "scale_z"), "rgb")
    for end in ("min", "max")
    for name in names
]
"""A chunk's properties, in the order in which gsply expects them."""
_DEFAULT_BOUNDS = {"min_r": 0, "min_g": 0, "min_b": 0, "max_r": 1, "max_g": 1, "max_b": 1}
"""Older files bound only positions and scales, and their colours run from 0 to 1."""


def decode(file: PlyData) -> Gaussians:
    import gsply

    stored = file["chunk"].data
    chunks = np.empty(len(stored), [(name, "<f4") for name in _BOUNDS])
    for name in _BOUNDS:
        chunks[name] = stored[name] if name in stored.dtype.names else _DEFAULT_BOUNDS[name]
    if len(chunks) * CHUNK < file["vertex"].count:
        raise ValueError("it has too few chunks for its vertices")
    elements = [PlyElement.describe(chunks, "chunk"), file["vertex"], *([file["sh"]] if "sh" in file else [])]
    PlyData(elements, byte_order="<").write(complete := io.BytesIO())
    data = gsply.decompress_from_bytes(complete.getvalue())
    return from_gsply(data, data.shN)


def write(splats: Splats, path: Path) -> None:
    import gsply

    data = gsply.compress_to_bytes(to_gsply(spatially_sorted(splats.gaussians)))
    if splats.antialiased:
        data = data.replace(b"\nelement ", f"\ncomment {ANTIALIASED_COMMENT}\nelement ".encode(), 1)
    path.write_bytes(data)
