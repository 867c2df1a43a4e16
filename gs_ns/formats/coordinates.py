"""The coordinates of a file: which way its axes point, and the offset that keeps map coordinates precise.

Files hold positions in 32 bits or fewer, which at a northing of 5,000 km is a step of half a metre. A scene that lies
so far from the origin is written relative to a round offset, which is stored beside it in FILE.offset.json.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from gs_ns.editing.transform import Similarity, translation
from gs_ns.splats import Splats
from ns_common.camera import Z_UP_FROM_Y_DOWN
from ns_common.errors import UserError
from ns_common.files import written

RDF = Z_UP_FROM_Y_DOWN.T
"""The rotation from a world whose z is up to axes that point right, down and forward, as a splat PLY's do."""
RUB = np.diag([1.0, -1, -1, 1]) @ RDF
"""The same to axes that point right, up and back, as those of SPZ and OBJ do."""
LUF = np.diag([-1.0, -1, 1, 1]) @ RDF
"""The same to axes that point left, up and forward, as glTF's do."""

Offset = tuple[float, float, float]
NO_OFFSET: Offset = (0.0, 0.0, 0.0)
_FAR = 100.0
"""In scene radii from the origin. Beyond this, the six digits of an OBJ and the 24 bits of an SPZ lose detail."""
_MOST_SAMPLES = 10_000
"""Points, which are plenty to measure a scene's radius."""


@dataclass(frozen=True)
class StoredSplats:
    """The splats of a file, and what is known of their coordinates."""

    splats: Splats
    axes: Similarity
    """From a world whose z is up to the file's axes: those that it states, or else its format's usual ones."""
    offset: Offset = NO_OFFSET
    """What is to be added to the splats' positions to give their map coordinates."""

    @property
    def to_dataset(self) -> Similarity:
        """From the splats' positions to the coordinates that the file stands for."""
        return translation(self.offset)


def axes_with_up(up: Float[np.ndarray, "3"]) -> Similarity:
    """Returns the axes of a file in which this direction is up: a PLY's usual ones, rotated as little as can be."""
    rotation = np.eye(4)
    rotation[:3, :3] = Rotation.align_vectors(up, (0, -1, 0))[0].as_matrix().round(12)
    return rotation @ RDF


def choose_offset(points: Float[np.ndarray, "n 3"], to_dataset: Similarity) -> Offset:
    """Returns a round offset near the scene if `to_dataset` puts it far from the origin, and NO_OFFSET otherwise.

    `points` are the scene's, around their own origin. The offset is a multiple of the first power of ten above the
    scene's radius, so that a scene's splats, points and mesh nearly always share one.
    """
    distances = np.linalg.norm(points[:: 1 + len(points) // _MOST_SAMPLES] @ to_dataset[:3, :3].T, axis=1)
    distances, centre = distances[np.isfinite(distances)], to_dataset[:3, 3]
    radius = float(np.median(distances)) if len(distances) else 0.0
    if not 0 < _FAR * radius < np.linalg.norm(centre) < math.inf:
        return NO_OFFSET
    x, y, z = (round(value, -math.ceil(math.log10(radius))) + 0.0 for value in centre.tolist())  # No -0.0.
    return x, y, z


def offset_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.offset.json")


def read_offset(path: Path) -> Offset:
    """Returns the offset that is stored beside the file at `path`, or NO_OFFSET if none is."""
    beside = offset_path(path)
    if not beside.exists():
        return NO_OFFSET
    try:
        x, y, z = np.asarray_chkfinite(json.loads(beside.read_bytes())["offset"], float).reshape(3).tolist()
    except OSError as error:
        raise UserError(f"Cannot read {beside}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f'{beside} is damaged. It should read {{"offset": [x, y, z]}}.') from error
    return x, y, z


@contextmanager
def written_with_offset(path: Path, offset: Offset) -> Iterator[Path]:
    """Is `written`, for a file whose positions are relative to `offset`.

    Both files are written before either is replaced. With NO_OFFSET, an earlier file's offset is removed.
    """
    if any(offset):
        meaning = f"Add the offset to a position in {path.name} to get the capture's coordinates."
        with written(offset_path(path)) as beside, written(path) as scratch:
            beside.write_text(json.dumps({"offset": offset, "meaning": meaning}) + "\n")
            yield scratch
    else:
        with written(path) as scratch:
            yield scratch
        try:
            offset_path(path).unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"Cannot remove {offset_path(path)}, which is out of date: {error.strerror}.") from error
