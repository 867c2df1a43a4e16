"""The largest inputs that are accepted. Each is checked before its memory is allocated."""

from pathlib import Path

from ns_common.errors import UserError

LIMITS = {
    "photos": 50_000,  # In one capture. This is many times the largest public scene.
    "pixels": 160_000_000,  # In one photo. Pillow itself refuses more than about 179 million.
    "points": 50_000_000,  # In one capture. Their positions alone take 1.2 GB while they are read.
    "Gaussians": 100_000_000,  # In one scene. At degree 3, their parameters alone take 24 GB.
}
"""These are the largest counts that are accepted, by the word that messages use for each."""
DEFAULT_SIDE = 1600
"""By default, photos with a longer side are shrunk to so many pixels, as the 3DGS authors' code shrinks them."""


def require_at_most(what: str, count: int, where: Path | str) -> None:
    """Refuses a count that is past its limit. `where` names the file or the thing that has it."""
    if count > LIMITS[what]:
        raise UserError(f"{where} has {count:,} {what}, and the limit is {LIMITS[what]:,}.")
