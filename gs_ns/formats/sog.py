"""PlayCanvas's SOG: a zip of lossless WebP images, with a pixel in each for every Gaussian.

Version 2 is written, since every viewer takes it. Version 3 differs in its rotations, opacities and labels.
"""

import io
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

from gs_ns.formats.arrays import as_bytes, boldness, clustered, from_arrays
from gs_ns.formats.palette import codebook, palette
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.limits import require_at_most

_FIRST_TAG = 252
_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])
"""The parts of a quaternion that are stored, for each largest one."""
_ENTRIES_A_ROW, _MOST_ENTRIES, _GAUSSIANS_AN_ENTRY = 64, 65_536, 3
_LONGEST_META, _MOST_A_BYTE = 1 << 22, 8
_THINNEST = 12.0
"""Axes this much shorter than the usual one, in logs, are flat all the same."""


def write(splats: Splats, path: Path) -> None:
    gaussians = clustered(splats.gaussians)
    means, log_scales, quats, logits, sh = (tensor.numpy() for tensor in gaussians)
    count, warped = len(means), np.sign(means) * np.log1p(np.abs(means.astype(np.float64)))
    low, high = warped.min(0), warped.max(0)
    fixed = np.rint((warped - low) / np.maximum(high - low, 1e-30) * 65535).astype(np.uint16)
    if np.median(np.abs(_positions(fixed, low, high) - means).max(1) / np.exp(log_scales.max(1))) > 1:
        raise UserError("SOG cannot hold Gaussians this small so far from the origin. Use another frame or format.")
    largest = np.abs(quats).argmax(1)
    others = np.take_along_axis(quats, _OTHERS[largest], 1) * np.sign(quats[np.arange(count), largest, None])
    scale_levels, scale_codes = codebook(log_scales.clip(min=np.median(log_scales) - _THINNEST))
    colour_levels, colour_codes = codebook(sh[:, 0])
    rows = {
        "means_l": fixed & 255,
        "means_u": fixed >> 8,
        "quats": np.column_stack([as_bytes((others / math.sqrt(2) + 0.5) * 255), _FIRST_TAG + largest]),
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
        wanted = min(_MOST_ENTRIES, max(count // _GAUSSIANS_AN_ENTRY, min(count, 256)))
        entries, labels = (
            part.numpy() for part in palette(gaussians.sh[:, 1:].flatten(1), boldness(gaussians), wanted)
        )
        levels, codes = codebook(entries)
        rows["shN_centroids"], widths["shN_centroids"] = codes.reshape(-1, 3), _ENTRIES_A_ROW * (sh.shape[1] - 1)
        rows["shN_labels"] = np.column_stack([labels & 255, labels >> 8, 0 * labels])
        files = ["shN_centroids.webp", "shN_labels.webp"]
        meta["shN"] = {"count": len(entries), "bands": gaussians.sh_degree, "codebook": levels.tolist(), "files": files}

    side = 4 * math.ceil(math.sqrt(count) / 4)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, ZipFile(path, "w") as archive:
        images = pool.map(lambda name: _encoded(rows[name], widths.get(name, side)), rows)
        for name, image in zip(rows, images, strict=True):
            archive.writestr(f"{name}.webp", image)
        archive.writestr("meta.json", json.dumps(meta))


def _encoded(rows: np.ndarray, width: int) -> bytes:
    pixels = np.pad(rows.astype(np.uint8), ((0, -len(rows) % width), (0, 0)), mode="edge")
    file = io.BytesIO()
    image = Image.fromarray(pixels.reshape(-1, width, rows.shape[1]))
    image.save(file, "webp", lossless=True, exact=True, method=1, quality=0)
    return file.getvalue()


def read(path: Path) -> Splats:
    with ZipFile(path) as archive:
        with archive.open("meta.json") as file:
            meta = json.loads(file.read(_LONGEST_META))
        if "version" not in meta or meta["version"] not in (2, 3):
            raise UserError(f"{path} is a SOG of version {meta.get('version', 1)}. Only 2 and 3 are supported.")
        count, newer = meta["count"], meta["version"] == 3
        require_at_most("Gaussians", count, path)
        if count > _MOST_A_BYTE * path.stat().st_size:
            raise ValueError(f"it is too small for the {count:,} Gaussians that it claims")

        def pixels(part: str, index: int = 0, length: int = count) -> np.ndarray:
            with archive.open(meta[part]["files"][index]) as file, Image.open(file, formats=["webp"]) as image:
                if not length <= image.width * image.height <= 4 * length + 2**22:
                    raise ValueError(f"its {part} image does not fit its count")
                return np.asarray(image.convert("RGBA")).reshape(-1, 4)[:length]

        def decoded(part: str, codes: np.ndarray) -> np.ndarray:
            return np.array(meta[part]["codebook"], np.float32)[codes[:, :3]]

        low, high = np.array(meta["means"]["mins"]), np.array(meta["means"]["maxs"])
        means = _positions(pixels("means")[:, :3] + 256.0 * pixels("means", 1)[:, :3], low, high)
        colours = pixels("sh0")
        sh, opacities = [decoded("sh0", colours)[:, None]], (colours[:, 3] / 204) ** 2 if newer else colours[:, 3] / 255
        if "shN" in meta:
            each = (meta["shN"]["bands"] + 1) ** 2 - 1
            entries = decoded("shN", pixels("shN", 0, meta["shN"]["count"] * each)).reshape(-1, each, 3)
            sh.append(entries[pixels("shN", 1)[:, : 2 + newer] @ (1, 256, 65_536)[: 2 + newer]])
        scales, quats = decoded("scales", pixels("scales")), _rotations(pixels("quats"), newer)
    logits = logit(opacities.clip(max=1))
    return Splats(from_arrays(means, scales, quats, logits, np.concatenate(sh, 1)), meta.get("model") == "antialiased")


def _positions(fixed: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    warped = low + (high - low) * fixed / 65535
    return np.sign(warped) * np.expm1(np.abs(warped))


def _rotations(pixels: np.ndarray, as_vectors: bool) -> np.ndarray:
    if as_vectors:
        return np.roll(Rotation.from_rotvec((pixels[:, :3] - 128.0) * (math.pi / 127)).as_quat(), 1, 1)
    others = (pixels[:, :3] / 255 - 0.5) * math.sqrt(2)
    quats = np.sqrt((1 - np.square(others).sum(1, keepdims=True)).clip(min=0)).repeat(4, 1)
    np.put_along_axis(quats, _OTHERS[pixels[:, 3] - _FIRST_TAG], others, 1)
    return quats
