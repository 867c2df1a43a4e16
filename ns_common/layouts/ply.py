"""Reading a PLY file, and checking its header before any memory is allocated."""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryFile

from plyfile import PlyData

from ns_common.errors import UserError

_LONGEST_HEADER = 1 << 16
"""At most so many bytes are read as the header. A splat file's, with its 60 properties, has under 2,000."""


def vertex_count(path: Path) -> int:
    """Returns the number of vertices that the header states.

    A file that is too short for the rows that it claims is refused, since plyfile would allocate them all.
    """
    header = _header(path)
    counts = {name: int(count) for name, count in re.findall(rb"^element +(\S+) +(\d{1,30})", header, re.MULTILINE)}
    if b"vertex" not in counts:
        raise UserError(f"{path} is not a PLY file with vertices.")
    if (rows := sum(counts.values())) > path.stat().st_size:
        raise UserError(
            f"{path} is truncated, or claims an absurd size: {rows:,} rows in {path.stat().st_size:,} bytes."
        )
    return counts[b"vertex"]


def read_ply(path: Path) -> PlyData:
    """Reads a PLY file, even one whose header an editor has touched.

    plyfile refuses a header with a BOM, an accent in a comment or a trailing space, so it gets a copy without them.
    """
    header = _header(path)
    if (plain := re.sub(rb"[\x80-\xff]|[ \t]+(?=[\r\n])", b"", header)) == header:
        return PlyData.read(path)
    with path.open("rb") as file, TemporaryFile() as copy:
        copy.write(plain)
        file.seek(len(header))
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        return PlyData.read(copy)


def _header(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_LONGEST_HEADER).partition(b"end_header")[0]
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
