"""`quark prepare`: finds the poses of photos and of videos' frames, and writes a capture."""

import shlex
from pathlib import Path

from tyro.conf import Positional

from ns_common.errors import UserError, listed
from ns_common.limits import DEFAULT_SIDE

_MIN_PHOTO_SIDE = 64
"""In pixels. Smaller photos have too few features to be matched."""
_MAX_FRAMES = 5000
"""For each video. Structure from motion would take many hours on more."""
_MAX_LISTED = 50
"""At most this many of the photos that could not be placed are named, so that the message fits a screen."""


def prepare(
    input: Positional[Path], out: Positional[Path], max_photo_side: int = DEFAULT_SIDE, frames: int | None = None
) -> None:
    """Finds the camera poses of photos and videos, and writes a capture that can be viewed and trained on.

    It needs no GPU.

    Args:
        input: A video, or a folder of photos and videos of one scene. All of them are used, subfolders included.
        out: The folder to write the capture to, which must be new or empty.
        max_photo_side: Photos and frames whose longer side has more pixels than this are shrunk to it.
        frames: How many frames to take from each video, evenly spread in time. The default is 3 for each second, but
            at least 30 and at most 300.
    """
    from quark_sfm.pipeline import prepare_capture
    from quark_sfm.poses.strategy import MIN_IMAGES, SHOOTING_ADVICE

    if max_photo_side < _MIN_PHOTO_SIDE:
        raise UserError(f"--max-photo-side must be at least {_MIN_PHOTO_SIDE}, not {max_photo_side}.")
    if frames is not None and not MIN_IMAGES <= frames <= _MAX_FRAMES:
        raise UserError(f"--frames must be from {MIN_IMAGES} to {_MAX_FRAMES:,}, not {frames}.")
    summary = prepare_capture(input, out, max_photo_side, frames, notify=print)

    total = summary.placed + len(summary.unplaced)
    print(f"Placed {summary.placed} of {total} photos, with {summary.points:,} points, in {out}.")
    if summary.unplaced:
        names = listed(summary.unplaced, _MAX_LISTED)
        print(f"These could not be placed, and are left out: {names}\n{SHOOTING_ADVICE}")
    print(f"To look at it: {shlex.join(['quark', 'view', str(out)])}")
