"""The two formats that gsply packs: PlayCanvas's compressed PLY, and Niantic's SPZ."""

import gzip
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from scipy.stats import entropy
from torch import Tensor

from gs_ns.formats.arrays import boldness, clustered, from_arrays
from gs_ns.gaussians import Gaussians
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.limits import require_at_most

_SPZ_HEADER, _SPZ_ANTIALIASED = struct.Struct("<4sIIBBB"), 1
_SPZ_SMALLEST_LOG_SCALE = -10
_SPZ_STEPS, _SPZ_BITS_A_HARMONIC = 2.0 ** torch.arange(-7, -2), 2.15
"""Harmonics are rounded more coarsely than the format needs, so that they compress."""
_MOST_A_BYTE, _LONGEST_EXTENSIONS = 8, 1 << 20
"""No real scene packs this many Gaussians into each byte."""


def read_ply(path: Path) -> Gaussians:
    import gsply

    return _unpacked(gsply.decompress_from_bytes(path.read_bytes()))


def write_ply(splats: Splats, path: Path) -> None:
    import gsply

    path.write_bytes(gsply.compress_to_bytes(_packed(clustered(splats.gaussians))))


def read_spz(path: Path) -> Splats:
    import gsply

    with path.open("rb") as file:
        start = file.read(_SPZ_HEADER.size)
        if zipped := start.startswith(b"\x1f\x8b"):
            file.seek(0)
            start = gzip.GzipFile(fileobj=file).read(_SPZ_HEADER.size)
        size = file.seek(-4, 2) + 4
        unzipped = int.from_bytes(file.read(), "little") if zipped else 0
    magic, _, count, degree, _, flags = _SPZ_HEADER.unpack(start)
    if magic == b"NGSP":
        require_at_most("Gaussians", count, path)
    if count > _MOST_A_BYTE * size or unzipped > count * (17 + 3 * (degree + 1) ** 2) + _LONGEST_EXTENSIONS:
        raise ValueError(f"{size:,} bytes do not hold the {count:,} Gaussians that it claims")
    return Splats(_unpacked(gsply.read_spz(path)), bool(flags & _SPZ_ANTIALIASED))


def write_spz(splats: Splats, path: Path) -> None:
    """Version 3, which every reader takes. Positions have 24 bits, so their step follows the scene."""
    import gsply

    gaussians = clustered(splats.gaussians)
    typical = float(gaussians.log_scales.median(1)[0].median())
    reaching = math.floor(23 - math.log2(float(gaussians.means.abs().max()) * 1.001 + 1e-30))
    resolving = math.ceil(4 - typical / math.log(2))
    if reaching < max(1, resolving - 3) or typical < _SPZ_SMALLEST_LOG_SCALE + 1:
        raise UserError(
            "SPZ cannot hold Gaussians this small or this far from the origin. Use another frame or format."
        )
    if gaussians.sh_degree:
        steps = _steps(gaussians)
        gaussians.sh[:, 1:].div_(steps).round_().mul_(steps)
    gsply.write_spz(path, _packed(gaussians), fractional_bits=max(1, min(reaching, resolving, 23)))


def _steps(gaussians: Gaussians) -> Float[Tensor, "n 1 1"]:
    """Finer for the bolder Gaussians, and for all as fine as the bits allow."""
    offsets, every = -0.5 * boldness(gaussians).log2(), slice(None, None, 1 + len(gaussians) // 10_000)

    def at(level: float, rows: slice) -> Tensor:
        return _SPZ_STEPS[(offsets[rows] + level).round().clamp(0, len(_SPZ_STEPS) - 1).long()][:, None, None]

    for level in np.arange(-2, 8, 0.25).tolist():
        codes = (gaussians.sh[every, 1:] / at(level, every)).round()
        if entropy(codes.unique(return_counts=True)[1], base=2) <= _SPZ_BITS_A_HARMONIC:
            break
    return at(level, slice(None))


def _packed(gaussians: Gaussians) -> Any:
    import gsply

    means, scales, quats, logits, sh = (tensor.numpy() for tensor in gaussians)
    dc, rest = np.ascontiguousarray(sh[:, 0]), np.ascontiguousarray(sh[:, 1:]) if gaussians.sh_degree else None
    return gsply.GSData.from_arrays(means, scales, quats, logits, dc, rest, format="ply")


def _unpacked(data: Any) -> Gaussians:
    rest = [data.shN] if data.shN is not None and data.shN.size else []
    sh = np.concatenate([data.sh0[:, None], *rest], 1)
    return from_arrays(data.means, data.scales, data.quats, data.opacities.ravel(), sh)
