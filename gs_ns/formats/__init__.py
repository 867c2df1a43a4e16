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

from gs_ns.editing.transform import Similarity
from gs_ns.formats import compressed, glb, ply, sog, splat
from gs_ns.gaussians import Gaussians
from gs_ns.splats import Splats
from ns_common.camera import Z_UP_FROM_Y_DOWN
from ns_common.errors import UserError
from ns_common.files import written

# From a world whose z is up. The letters say where x, y and z point: right, left, up, down, forward, back.
_RDF = Z_UP_FROM_Y_DOWN.T
RUB, _LUF = np.diag([1.0, -1, -1, 1]) @ _RDF, np.diag([-1.0, -1, 1, 1]) @ _RDF
_FAULTS = ValueError, LookupError, TypeError, EOFError, PlyParseError, BadZipFile, struct.error, zlib.error
_LARGEST_LOGIT, _LARGEST_LOG_SCALE = 16.0, 40.0


@dataclass(frozen=True)
class Format:
    read: Callable[[Path], Splats]
    write: Callable[[Splats, Path], None]
    axes: Similarity
    """The turn that stands a scene whose z is up upright in the format's usual viewers."""


FORMATS = {
    ".compressed.ply": Format(ply.read, compressed.write_ply, _RDF),
    ".ply": Format(ply.read, ply.write, _RDF),
    ".spz": Format(compressed.read_spz, compressed.write_spz, RUB),
    ".sog": Format(sog.read, sog.write, _RDF),
    ".splat": Format(splat.read, splat.write, _RDF),
    ".glb": Format(glb.read, glb.write, _LUF),
}


def is_splat_file(path: Path) -> bool:
    return path.name.lower().endswith(tuple(FORMATS)) and not path.is_dir()


def format_of(path: Path) -> Format:
    for suffix, found in FORMATS.items():
        if path.name.lower().endswith(suffix):
            return found
    raise UserError(f"{path} is not named as a splat file is. Those end in {', '.join(FORMATS)}.")


def load_splats(path: str | PathLike[str]) -> Splats:
    path = Path(path)
    try:
        splats = format_of(path).read(path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _FAULTS as error:
        raise UserError(
            f"{path} is truncated, or is not the kind of splat file that its name says ({error})."
        ) from error
    return _sound(splats, path)


def save_splats(splats: Splats, path: str | PathLike[str]) -> None:
    """The file is whole or as it was before, and holds only finite values."""
    path = Path(path)
    write, splats = format_of(path).write, _sound(splats.to("cpu"), path)
    with written(path) as scratch:
        write(splats, scratch)


def _sound(splats: Splats, path: Path) -> Splats:
    """Other programs write infinite logits for what is opaque or flat, so those are clamped, not left out."""
    means, log_scales, quats, logits, sh = splats.gaussians.map(lambda tensor: tensor.detach().float().contiguous())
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
