"""Splat files. A file's suffix names its format, and its numbers are read and written with no change of axes."""

import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
import torch.nn.functional as F
from plyfile import PlyParseError
from zstandard import ZstdError

from gs_ns.editing.transform import Similarity
from gs_ns.formats import compressed_ply, glb, ply, sog, splat, spz
from gs_ns.formats.coordinates import LUF, NO_OFFSET, RDF, RUB, Offset, StoredSplats, read_offset, written_with_offset
from gs_ns.gaussians import MAX_SH_DEGREE, Gaussians
from gs_ns.splats import Splats
from ns_common.errors import UserError

_DAMAGE = ValueError, LookupError, TypeError, EOFError, PlyParseError, BadZipFile, ZstdError, struct.error, zlib.error
"""What the readers and their libraries raise on a damaged file."""
_LARGEST_LOGIT = 16.0
"""The logit of an opacity that is 1 to within the precision of 32 bits."""
_LARGEST_LOG_SCALE = 40.0
"""The natural log of a scale whose square, and that of its inverse, still fit in 32 bits."""


@dataclass(frozen=True)
class Format:
    """How one kind of splat file is read and written."""

    read: Callable[[Path], StoredSplats]
    write: Callable[[Splats, Path], None]
    axes: Similarity
    """The rotation that makes a scene whose z is up stand upright in the format's usual viewers."""


FORMATS = {
    ".compressed.ply": Format(ply.read, compressed_ply.write, RDF),
    ".ply": Format(ply.read, ply.write, RDF),
    ".spz": Format(spz.read, spz.write, RUB),
    ".sog": Format(sog.read, sog.write, RDF),
    ".splat": Format(splat.read, splat.write, RDF),
    ".glb": Format(glb.read, glb.write, LUF),
}
"""These are the formats by suffix. `.compressed.ply` comes before `.ply`, since the first that fits is taken."""


def is_splat_file(path: Path) -> bool:
    return (path.name.lower().endswith(tuple(FORMATS)) or path.name == sog.META) and not path.is_dir()


def format_of(path: Path) -> Format:
    for suffix, found in FORMATS.items():
        if path.name.lower().endswith(suffix):
            return found
    raise UserError(f"{path} is not named as a splat file is. Those end in {', '.join(FORMATS)}.")


def load_splats(path: str | PathLike[str]) -> Splats:
    """Reads the splats of a file, in the file's own coordinates."""
    stored = _read(Path(path))
    return stored.splats.moved(stored.to_dataset)


def load_stored_splats(path: Path) -> StoredSplats:
    """Reads the splats of a file, with the axes that it states and the offset that is stored beside it."""
    stored = _read(path)
    x, y, z = np.add(stored.offset, read_offset(path)).tolist()
    return replace(stored, offset=(x, y, z))


def save_splats(splats: Splats, path: str | PathLike[str], offset: Offset = NO_OFFSET) -> None:
    """Writes a file, which is whole or as it was before, and holds only finite values.

    If the splats' positions are relative to an `offset`, that is stored beside the file.
    """
    path = Path(path)
    write, splats = format_of(path).write, _sanitised(splats.to("cpu"), path)
    with written_with_offset(path, offset) as scratch:
        write(splats, scratch)


def _read(path: Path) -> StoredSplats:
    read = sog.read if path.name == sog.META else format_of(path).read
    try:
        stored = read(path)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error
    except _DAMAGE as error:
        raise UserError(
            f"{path} is truncated, or is not the kind of splat file that its name says ({error})."
        ) from error
    return replace(stored, splats=_sanitised(stored.splats, path))


def _sanitised(splats: Splats, path: Path) -> Splats:
    """Leaves out Gaussians that are not finite and harmonics that nothing here draws, and normalises the rotations.

    Other programs write infinite logits and log-scales for what is opaque or flat, so those are clamped and kept.
    """
    gaussians = splats.gaussians
    if gaussians.sh_degree > MAX_SH_DEGREE:
        print(f"Leaving out the harmonics above degree {MAX_SH_DEGREE}; {path} has degree {gaussians.sh_degree}.")
        gaussians = gaussians.with_sh_degree(MAX_SH_DEGREE)
    means, log_scales, quats, logits, sh = gaussians.map(lambda tensor: tensor.detach().float().contiguous())
    log_scales, logits = log_scales.clamp(min=-_LARGEST_LOG_SCALE), logits.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    total = means.sum(1) + quats.sum(1) + logits + sh.flatten(1).sum(1)
    usable = total.isfinite() & (log_scales < _LARGEST_LOG_SCALE).all(1) & (quats.norm(dim=1) > 1e-12)
    gaussians = Gaussians(means, log_scales, F.normalize(quats), logits, sh)
    if not usable.any():
        raise UserError(f"There is no usable Gaussian for {path}.")
    if not usable.all():
        print(f"Leaving out {int((~usable).sum()):,} of {len(usable):,} Gaussians, which are not finite.")
        gaussians = gaussians[torch.nonzero(usable)[:, 0]]
    return replace(splats, gaussians=gaussians)
