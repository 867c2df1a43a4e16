"""Niantic's SPZ: a header, a quantised array for each part of the Gaussians, and optional extensions.

Versions 2 and 3 are one gzip stream, with the extensions last. Version 4 has a plain header, then the extensions, then
a Zstandard stream for each array. gsply quantises and dequantises the arrays. The container is handled here, because
gsply ignores its flags and extensions, and refuses harmonics above degree 3.
"""

import gzip
import io
import math
import struct
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.stats import entropy
from torch import Tensor
from zstandard import ZstdDecompressor

from gs_ns.editing.transform import Similarity
from gs_ns.formats.arrays import MOST_GAUSSIANS_PER_BYTE, from_gsply, importance, spatially_sorted, to_gsply
from gs_ns.formats.coordinates import RUB, StoredSplats
from gs_ns.gaussians import Gaussians
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.limits import require_at_most

_HEADER = struct.Struct("<4sIIBBBB")
"""The first 16 bytes in every version, which `_Header` names."""
_LONG_HEADER = struct.Struct(f"<{_HEADER.size}xI12x")
"""Version 4's whole header, which adds where the table of its streams begins."""
_STREAM = struct.Struct("<QQ")
"""An entry of that table: a stream's size in bytes, compressed and not."""
_EXTENSION = struct.Struct("<II")
"""What precedes an extension's payload: its type, and its size in bytes."""
_ANTIALIASED = 0x1
"""The flag of a scene that was trained with antialiasing."""
_HAS_EXTENSIONS = 0x2
"""The flag of a file that has extensions."""
_COORDINATE_SYSTEM = 0xADBE0003
"""The type of the extension SPZ_ADOBE_coordinate_system."""
_LONGEST_EXTENSIONS = 1 << 26
"""In bytes. It leaves room for an environment map, and bounds what a small file can unpack to."""
_HIGHEST_DEGREE = 4
"""The highest degree of harmonics that the format allows."""
_SMALLEST_LOG_SCALE = -10
"""The natural log of the smallest scale that the format holds."""
_SH_STEPS = 2.0 ** torch.arange(-7, -2)
"""The steps to which harmonics may be rounded. The first is the format's own; coarser ones compress better."""
_BITS_PER_COEFFICIENT = 2.15
"""The entropy to which harmonics are rounded. It keeps a file under an eighth of the size of the PLY."""


class _Header(NamedTuple):
    magic: bytes
    version: int
    gaussians: int
    sh_degree: int
    fractional_bits: int
    flags: int
    streams: int

    @property
    def bytes_before_sh(self) -> int:
        """The size of the positions, opacities, colours, scales and rotations."""
        return self.gaussians * (9 + 1 + 3 + 3 + (4 if self.version >= 3 else 3))

    @property
    def array_bytes(self) -> int:
        return self.bytes_before_sh + self.gaussians * 3 * ((self.sh_degree + 1) ** 2 - 1)


def read(path: Path) -> StoredSplats:
    return decode(path.read_bytes(), path)


def decode(data: bytes, path: Path) -> StoredSplats:
    """Decodes an SPZ that is the file at `path`, or a part of it."""
    stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(b"\x1f\x8b") else io.BytesIO(data)
    header = _Header(*_HEADER.unpack(stream.read(_HEADER.size)))
    if header.magic != b"NGSP" or header.sh_degree > _HIGHEST_DEGREE:
        raise ValueError("it has no SPZ header")
    if header.version not in (2, 3, 4):
        raise UserError(f"{path} is an SPZ of version {header.version}. Versions 2 to 4 are supported.")
    require_at_most("Gaussians", header.gaussians, path)
    if header.gaussians > MOST_GAUSSIANS_PER_BYTE * len(data):
        raise ValueError(f"{len(data):,} bytes do not hold the {header.gaussians:,} Gaussians that it claims")
    if header.version == 4:
        arrays, extensions = _unpack_streams(header, data)
    else:
        arrays, extensions = stream.read(header.array_bytes), stream.read(_LONGEST_EXTENSIONS)
    if len(arrays) != header.array_bytes:
        raise ValueError("its arrays do not fit its header")
    splats = Splats(_dequantise(header, arrays), bool(header.flags & _ANTIALIASED))
    return StoredSplats(splats, _axes(extensions) if header.flags & _HAS_EXTENSIONS else RUB)


def _unpack_streams(header: _Header, data: bytes) -> tuple[bytes, bytes]:
    """Returns the arrays and the extensions of a file of version 4."""
    (table,) = _LONG_HEADER.unpack_from(data)
    start = table + header.streams * _STREAM.size
    sizes, arrays = list(_STREAM.iter_unpack(data[table:start])), []
    if sum(size for _, size in sizes) != header.array_bytes:
        raise ValueError("its streams do not fit its header")
    for compressed_size, size in sizes:
        arrays.append(ZstdDecompressor().stream_reader(data[start : start + compressed_size]).read(size))
        start += compressed_size
    return b"".join(arrays), data[_LONG_HEADER.size : table]


def _dequantise(header: _Header, arrays: bytes) -> Gaussians:
    """gsply reads only files, so it gets one that holds the arrays up to the harmonics, which are plain bytes."""
    import gsply

    plain = header._replace(version=min(header.version, 3), sh_degree=0, flags=0, streams=0)
    with NamedTemporaryFile() as file:
        file.write(gzip.compress(_HEADER.pack(*plain) + arrays[: plain.array_bytes], compresslevel=0))
        file.flush()
        data = gsply.read_spz(file.name)
    codes = np.frombuffer(arrays, np.uint8)[header.bytes_before_sh :]
    return from_gsply(data, codes.reshape(header.gaussians, (header.sh_degree + 1) ** 2 - 1, 3) / np.float32(128) - 1)


def _axes(extensions: bytes) -> Similarity:
    """Returns the axes that the extension SPZ_ADOBE_coordinate_system names, or the usual ones without it."""
    start, system = 0, 0
    while start + _EXTENSION.size <= len(extensions):
        kind, size = _EXTENSION.unpack_from(extensions, start)
        if kind == _COORDINATE_SYSTEM:
            (system,) = struct.unpack_from("<I", extensions, start + _EXTENSION.size)
        start += _EXTENSION.size + size
    if system == 0:
        return RUB
    if system > 16:
        raise ValueError(f"it names an unknown coordinate system, {system}")
    # Systems count from 1. As Niantic's library has it, the highest bit rotates RUB by 90° about x, so that z is up,
    # and each of the other three flips an axis where it differs from RUB's.
    x, y, z, z_is_up = ((system - 1) >> bit & 1 for bit in range(4))
    flips = np.diag([1.0 if x else -1.0, 1.0 if y else -1.0, -1.0 if z else 1.0, 1.0])
    return flips if z_is_up else flips @ RUB


def write(splats: Splats, path: Path) -> None:
    """Writes version 3, which every reader takes."""
    import gsply

    gaussians = spatially_sorted(splats.gaussians)
    fractional_bits = _fractional_bits(gaussians)
    if gaussians.sh_degree:
        steps = _sh_steps(gaussians)
        gaussians.sh[:, 1:].div_(steps).round_().mul_(steps)
    gsply.write_spz(path, to_gsply(gaussians), fractional_bits=fractional_bits)
    if splats.antialiased:
        data = bytearray(gzip.decompress(path.read_bytes()))
        _HEADER.pack_into(data, 0, *_Header(*_HEADER.unpack_from(data))._replace(flags=_ANTIALIASED))
        path.write_bytes(gzip.compress(data, compresslevel=6, mtime=0))


def _fractional_bits(gaussians: Gaussians) -> int:
    """Chooses how many of a position's 24 bits follow the point.

    That is enough for a sixteenth of the median Gaussian's size, if the rest then reach the farthest Gaussian.
    """
    median_log_scale = float(gaussians.log_scales.median(1)[0].median())
    available = math.floor(23 - math.log2(float(gaussians.means.abs().max()) * 1.001 + 1e-30))
    wanted = math.ceil(4 - median_log_scale / math.log(2))
    if available < max(1, wanted - 3) or median_log_scale < _SMALLEST_LOG_SCALE + 1:
        raise UserError(
            "SPZ cannot hold Gaussians this small or this far from the origin. Use another frame or format."
        )
    return max(1, min(available, wanted, 23))


def _sh_steps(gaussians: Gaussians) -> Float[Tensor, "n 1 1"]:
    """Chooses each Gaussian's rounding step: finer for the more important, and for all as fine as the bits allow."""
    offsets, sample = -0.5 * importance(gaussians).log2(), slice(None, None, 1 + len(gaussians) // 10_000)

    def steps(level: float, rows: slice) -> Tensor:
        return _SH_STEPS[(offsets[rows] + level).round().clamp(0, len(_SH_STEPS) - 1).long()][:, None, None]

    for level in np.arange(-2, 8, 0.25).tolist():
        codes = (gaussians.sh[sample, 1:] / steps(level, sample)).round()
        if entropy(codes.unique(return_counts=True)[1], base=2) <= _BITS_PER_COEFFICIENT:
            break
    return steps(level, slice(None))
