"""Reading a SOG of version 1, 2 or 3.

Version 1 spaces its 256 levels evenly between two bounds, where later ones list them in codebooks. Version 3 differs
from version 2 in its rotations, its opacities and the width of its palette's labels.
"""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from scipy.spatial.transform import Rotation
from scipy.special import logit

from gs_ns.formats.arrays import MOST_GAUSSIANS_PER_BYTE, from_arrays
from gs_ns.formats.coordinates import RDF, StoredSplats
from gs_ns.formats.sog.encoding import META, PALETTE_ENTRIES_PER_ROW, decode_positions, decode_rotations
from gs_ns.splats import Splats
from ns_common.errors import UserError
from ns_common.limits import require_at_most

_LONGEST_META = 1 << 22
"""In bytes. A real one has a few tens of thousands."""
_MOST_SPARE_PIXELS = 1 << 22
"""By how much an image may pass four pixels for each Gaussian. A palette of 65,536 entries is within it."""
_V3_OPAQUE = 204
"""The code of an opacity of 1 in version 3, which stores the square root."""


def read(path: Path) -> StoredSplats:
    """Reads a .sog, or the meta.json of a SOG that is not zipped, as those of version 1 seldom are."""
    if path.name == META:
        size = sum(file.stat().st_size for file in path.parent.iterdir())
        return StoredSplats(_Reader(path.parent, size, path).splats(), RDF)
    with zipfile.ZipFile(path) as archive:
        if META not in archive.namelist():
            raise ValueError(f"it holds no {META}")
        return StoredSplats(_Reader(zipfile.Path(archive), path.stat().st_size, path).splats(), RDF)


class _Reader:
    """Decodes the images in `folder`, which takes `size` bytes. `path` names it in messages."""

    def __init__(self, folder: Path | zipfile.Path, size: int, path: Path) -> None:
        with (folder / META).open("rb") as file:
            self._meta: dict[str, Any] = dict(json.loads(file.read(_LONGEST_META)))
        self._folder, self._version = folder, self._meta.get("version", 1)
        if self._version not in (1, 2, 3):
            raise UserError(f"{path} is a SOG of version {self._version}. Versions 1 to 3 are supported.")
        self._count = self._meta["means"]["shape"][0] if self._version == 1 else self._meta["count"]
        require_at_most("Gaussians", self._count, path)
        if self._count > MOST_GAUSSIANS_PER_BYTE * size:
            raise ValueError(f"it is too small for the {self._count:,} Gaussians that it claims")

    def splats(self) -> Splats:
        low, high = np.array(self._meta["means"]["mins"]), np.array(self._meta["means"]["maxs"])
        means = decode_positions(self._pixels("means")[:, :3] + 256.0 * self._pixels("means", 1)[:, :3], low, high)
        log_scales, colours = self._values("scales", self._pixels("scales")), self._pixels("sh0")
        sh = [self._values("sh0", colours)[:, None], *([self._higher_sh()] if "shN" in self._meta else [])]
        logits = self._logit_opacities(colours[:, 3])
        gaussians = from_arrays(means, log_scales, self._quats(), logits, np.concatenate(sh, 1))
        return Splats(gaussians, self._meta.get("model") == "antialiased" or self._meta.get("antialias") is True)

    def _image(self, part: str, index: int) -> UInt8[np.ndarray, "height width 4"]:
        name = self._meta[part]["files"][index]
        with (self._folder / name).open("rb") as file, Image.open(file, formats=["webp", "png"]) as image:
            if image.width * image.height > 4 * self._count + _MOST_SPARE_PIXELS:
                raise ValueError(f"its {part} image is too large for its count")
            return np.asarray(image.convert("RGBA"))

    def _pixels(self, part: str, index: int = 0) -> UInt8[np.ndarray, "n 4"]:
        """Returns each Gaussian's pixel in one of a part's images."""
        pixels = self._image(part, index).reshape(-1, 4)
        if len(pixels) < self._count:
            raise ValueError(f"its {part} image is too small for its count")
        return pixels[: self._count]

    def _values(self, part: str, pixels: UInt8[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 3"]:
        """Returns what the red, green and blue of these pixels stand for."""
        if self._version > 1:
            return np.array(self._meta[part]["codebook"], np.float32)[pixels[:, :3]]
        low, high = (np.ravel(self._meta[part][end])[:3] for end in ("mins", "maxs"))
        return (low + (high - low) * (pixels[:, :3] / 255)).astype(np.float32)

    def _logit_opacities(self, codes: UInt8[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        if self._version == 1:
            return np.interp(codes, (0, 255), (self._meta["sh0"]["mins"][3], self._meta["sh0"]["maxs"][3]))
        return logit(codes / 255 if self._version == 2 else np.square(codes / _V3_OPAQUE).clip(max=1))

    def _quats(self) -> Float[np.ndarray, "n 4"]:
        pixels = self._pixels("quats")
        if self._version < 3:
            return decode_rotations(pixels)
        return np.roll(Rotation.from_rotvec((pixels[:, :3] - 128.0) * (math.pi / 127)).as_quat(), 1, 1)

    def _higher_sh(self) -> Float[np.ndarray, "n coefficients 3"]:
        """Looks up each Gaussian's harmonics of degree 1 and up in the palette."""
        image = self._image("shN", 0)
        if self._version == 1:
            coefficients = image.shape[1] // PALETTE_ENTRIES_PER_ROW
        else:
            coefficients = (self._meta["shN"]["bands"] + 1) ** 2 - 1
        palette = self._values("shN", image.reshape(-1, 4)).reshape(-1, coefficients, 3)
        label_bytes = 3 if self._version == 3 else 2
        return palette[self._pixels("shN", 1)[:, :label_bytes] @ 256 ** np.arange(label_bytes)]
