"""antimatter15's .splat: 32 bytes for each Gaussian, with no header and no view-dependent colour."""

from pathlib import Path

import numpy as np
from scipy.special import logit

from gs_ns.formats.arrays import as_bytes, from_arrays
from gs_ns.formats.coordinates import RDF, StoredSplats
from gs_ns.gaussians import SH_DC
from gs_ns.splats import Splats
from ns_common.limits import require_at_most

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 3), ("opacity", "u1"), ("quat", "u1", 4)])
"""One Gaussian."""


def read(path: Path) -> StoredSplats:
    count, left = divmod(path.stat().st_size, _ROW.itemsize)
    require_at_most("Gaussians", count, path)
    if left:
        raise ValueError(f"its size is no multiple of {_ROW.itemsize}")
    rows = np.fromfile(path, _ROW)
    quats = rows["quat"] / 128 - 1
    if count and np.median(np.abs(np.linalg.norm(quats, axis=1) - 1)) > 0.05:
        raise ValueError("its rotations are not of unit length")
    with np.errstate(all="ignore"):
        scales = np.log(np.abs(rows["scale"]))
    colours = (rows["colour"][:, None] / 255 - 0.5) / SH_DC
    return StoredSplats(Splats(from_arrays(rows["mean"], scales, quats, logit(rows["opacity"] / 255), colours)), RDF)


def write(splats: Splats, path: Path) -> None:
    """Writes the largest and most opaque Gaussians first, since viewers draw the file as it arrives."""
    if splats.antialiased:
        print("A .splat cannot say that its scene is antialiased, so fine detail will look thicker. Other formats can.")
    means, log_scales, quats, logits, sh = splats.gaussians
    rows, opacities = np.empty(len(means), _ROW), logits.sigmoid()
    rows["mean"] = means.numpy()
    rows["scale"] = log_scales.exp().numpy()
    rows["colour"] = as_bytes((sh[:, 0].numpy() * SH_DC + 0.5) * 255)
    rows["opacity"] = as_bytes(opacities.numpy() * 255)
    rows["quat"] = as_bytes(quats.numpy() * 128 + 128)
    path.write_bytes(rows[np.argsort(-(log_scales.sum(1) + opacities.log()).numpy())].tobytes())
