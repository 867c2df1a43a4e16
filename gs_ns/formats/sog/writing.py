"""Writing a SOG of version 2, which every viewer takes."""

import io
import json
import math
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from PIL import Image
from scipy.special import expit

from gs_ns.formats.arrays import as_bytes, importance, spatially_sorted
from gs_ns.formats.sog import encoding
from gs_ns.formats.sog.quantisation import codebook, palette
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.native.threads import ThreadPool

_MOST_PALETTE_ENTRIES = 65_536
"""A label has 16 bits."""
_FEWEST_PALETTE_ENTRIES = 256
"""This many take little room, so even a small scene gets them."""
_GAUSSIANS_PER_ENTRY = 3
"""With fewer, the palette would take most of the file."""
_THINNEST = 12.0
"""In natural logs below the median scale. Thinner axes look just as flat, and would waste the codebook's levels."""


def write(splats: Splats, path: Path) -> None:
    gaussians = spatially_sorted(splats.gaussians)
    means, log_scales, quats, logits, sh = (tensor.numpy() for tensor in gaussians)
    count, (positions, low, high) = len(means), encoding.encode_positions(means)
    errors = np.abs(encoding.decode_positions(positions, low, high) - means).max(1)
    if np.median(errors / np.exp(log_scales.max(1))) > 1:
        raise UserError("SOG cannot hold Gaussians this small so far from the origin. Use another frame or format.")
    scale_levels, scale_codes = codebook(log_scales.clip(min=np.median(log_scales) - _THINNEST))
    colour_levels, colour_codes = codebook(sh[:, 0])
    pixels = {
        "means_l": positions & 255,
        "means_u": positions >> 8,
        "quats": encoding.encode_rotations(quats),
        "scales": scale_codes,
        "sh0": np.column_stack([colour_codes, as_bytes(expit(logits) * 255)]),
    }
    meta: dict[str, Any] = {
        "version": 2,
        "asset": {"generator": "quark-ns"},
        "count": count,
        "means": {"mins": low.tolist(), "maxs": high.tolist(), "files": ["means_l.webp", "means_u.webp"]},
        "scales": {"codebook": scale_levels.tolist(), "files": ["scales.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"codebook": colour_levels.tolist(), "files": ["sh0.webp"]},
    } | ({"model": "antialiased"} if splats.antialiased else {})
    widths = {}
    if gaussians.sh_degree:
        size = min(_MOST_PALETTE_ENTRIES, max(count // _GAUSSIANS_PER_ENTRY, min(count, _FEWEST_PALETTE_ENTRIES)))
        entries, labels = (
            part.numpy() for part in palette(gaussians.sh[:, 1:].flatten(1), importance(gaussians), size)
        )
        levels, codes = codebook(entries)
        pixels["shN_centroids"] = codes.reshape(-1, 3)
        pixels["shN_labels"] = np.column_stack([labels & 255, labels >> 8, 0 * labels])
        widths["shN_centroids"] = encoding.PALETTE_ENTRIES_PER_ROW * (sh.shape[1] - 1)
        files = ["shN_centroids.webp", "shN_labels.webp"]
        meta["shN"] = {"count": len(entries), "bands": gaussians.sh_degree, "codebook": levels.tolist(), "files": files}

    side = 4 * math.ceil(math.sqrt(count) / 4)
    images = list(ThreadPool().map(lambda name: _as_webp(pixels[name], widths.get(name, side)), pixels))
    with ZipFile(path, "w") as archive:
        for name, image in zip(pixels, images, strict=True):
            archive.writestr(f"{name}.webp", image)
        archive.writestr(encoding.META, json.dumps(meta))


def _as_webp(pixels: np.ndarray, width: int) -> bytes:
    """Encodes a list of pixels as an image of this width. The last pixel fills the last row."""
    padded = np.pad(pixels.astype(np.uint8), ((0, -len(pixels) % width), (0, 0)), mode="edge")
    file = io.BytesIO()
    image = Image.fromarray(padded.reshape(-1, width, pixels.shape[1]))
    image.save(file, "webp", lossless=True, exact=True, method=1, quality=0)
    return file.getvalue()
