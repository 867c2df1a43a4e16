"""Reading a PLY file, and looking at its header first."""

import re
from codecs import BOM_UTF8
from pathlib import Path

from plyfile import PlyData

from ns_common.errors import UserError

_LONGEST_HEADER = 1 << 16


def vertex_count(path: Path) -> int:
    """Refuses a file that is too short for the rows that it claims, since plyfile would allocate them all."""
    try:
        with path.open("rb") as file:
            header = file.read(_LONGEST_HEADER).partition(b"end_header")[0]
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    counts = {name: int(count) for name, count in re.findall(rb"^element +(\S+) +(\d{1,30})", header, re.MULTILINE)}
    if b"vertex" not in counts:
        raise UserError(f"{path} is not a PLY file with vertices.")
    if (rows := sum(counts.values())) > path.stat().st_size:
        raise UserError(
            f"{path} is truncated, or claims an absurd size: {rows:,} rows in {path.stat().st_size:,} bytes."
        )
    return counts[b"vertex"]


def read_ply(path: Path) -> PlyData:
    """An editor may have put a BOM before a text one."""
    with path.open("rb") as file:
        file.seek(len(BOM_UTF8) * (file.read(len(BOM_UTF8)) == BOM_UTF8))
        return PlyData.read(file)
