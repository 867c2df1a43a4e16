"""`quark prepare`: finds the poses of photos, or of a video's frames, and writes a capture."""

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from tyro.conf import Positional

from ns_common.errors import UserError
from ns_common.limits import DEFAULT_SIDE

_FEWEST, _NAMED = 3, 50
_ADVICE = (
    "Walk round the subject instead of turning on the spot, in steps so small that each photo shares two thirds of "
    "its view with the last. Keep the scene still, the photos sharp and the zoom fixed. Plain walls, sky, glass and "
    "mirrors give nothing to match, so keep something with texture in every photo."
)


def prepare(
    input: Positional[Path], out: Positional[Path], max_photo_side: int = DEFAULT_SIDE, frames: int | None = None
) -> None:
    """Turns photos or a video into a capture. It needs no GPU.

    Args:
        input: A folder of photos, or a video.
        out: The capture's folder, which must be new or empty.
        max_photo_side: Photos with a longer side are shrunk to this.
        frames: How many to take from a video. By default 3 a second, from 30 to 300.
    """
    from ns_common.layouts.writing import write_transforms
    from quark_sfm import photos, poses, video

    if not input.exists():
        raise UserError(f"There is no folder of photos, and no video, at {input}.")
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise UserError(f"{out} is not empty, and nothing is overwritten. Name a new folder.")
    if max_photo_side < 64 or (frames is not None and not _FEWEST <= frames <= 5000):
        raise UserError(f"--max-photo-side must be at least 64, and --frames from {_FEWEST} to 5,000.")
    files = photos.find(input) if input.is_dir() else []
    try:
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=out if out.is_dir() else out.absolute().parent) as scratch:
            images = Path(scratch, "capture", "images")
            images.mkdir(parents=True)
            if files:
                shots = photos.copy(files, input, images, max_photo_side)
            else:
                shots = video.sharpest_frames(video.only_one(input), images, max_photo_side, frames)
            if len(shots) < _FEWEST:
                raise UserError(f"{input} gives {len(shots)} photos, and poses need at least {_FEWEST}. {_ADVICE}")
            model = poses.find(shots, images, Path(scratch))
            if len(model.frames) < max(_FEWEST, len(shots) // 5):
                raise UserError(f"Only {len(model.frames)} of {len(shots)} photos could be placed. {_ADVICE}")
            lost = [shot for shot in shots if shot.name not in model.frames]
            for shot in lost:
                (images / shot.name).unlink()
            write_transforms(images.parent, [model.frames[name] for name in sorted(model.frames)], *model.cloud)
            out.mkdir(exist_ok=True)
            for part in sorted(images.parent.iterdir()):  # transforms.json comes last, so a capture is always whole.
                part.rename(out / part.name)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error}") from error

    print(f"Placed {len(model.frames)} of {len(shots)} photos, with {len(model.cloud[0]):,} points, in {out}.")
    if lost:
        names = ", ".join(shot.origin for shot in lost[:_NAMED]) + (", ..." if len(lost) > _NAMED else "")
        print(f"These could not be placed, and are left out: {names}\n{_ADVICE}")
    print(f"To look at it: {shlex.join(['quark', 'view', str(out)])}")
