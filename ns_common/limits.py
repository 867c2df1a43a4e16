"""The largest inputs that are accepted. Each is checked before its memory is allocated."""

from pathlib import Path

from ns_common.errors import UserError

LIMITS = {"photos": 50_000, "pixels": 160_000_000, "points": 50_000_000, "Gaussians": 100_000_000}
DEFAULT_SIDE = 1600
"""Larger photos are shrunk to this, unless the user asks otherwise."""


def require_at_most(what: str, count: int, where: Path | str) -> None:
    if count > LIMITS[what]:
        raise UserError(f"{where} has {count:,} {what}, and the limit is {LIMITS[what]:,}.")
