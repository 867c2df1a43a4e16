"""Reading all that the user named: one video, or a folder of photos and videos."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.progress import Progress

from ns_common.errors import UserError
from ns_common.native.threads import ThreadPool
from quark_sfm.inputs import equirectangular, video
from quark_sfm.inputs.finding import find_files
from quark_sfm.inputs.images import InputImage
from quark_sfm.inputs.photos import copy_photo

Notify = Callable[[str], None]
"""Tells the user a sentence about their input."""

_MAX_LIVE_PHOTO_DURATION = 4.0
"""In seconds. The clip that a phone saves beside a Live Photo lasts about 3."""


def read_input(path: Path, folder: Path, max_side: int, frames: int | None, notify: Notify) -> list[InputImage]:
    """Saves the photos and then `frames` frames of each video stream in `folder`, and returns them in that order.

    A file in a folder that cannot be read is named and left out.
    """
    root, (photos, videos) = (path, find_files(path)) if path.is_dir() else (path.parent, ([], [path]))
    if not photos and not videos:
        raise UserError(f"{path} has no photos and no videos.")

    @contextmanager
    def leaving_out(kind: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if isinstance(error, equirectangular.EquirectangularError) or not path.is_dir():
                raise
            notify(f"Leaving out a {kind}. {error}")

    def copy(number: int) -> InputImage | None:
        with leaving_out("photo"):
            return copy_photo(photos[number], str(photos[number].relative_to(root)), folder, number, max_side)
        return None

    images = []
    if photos:
        with Progress() as progress:
            copies = ThreadPool().map(copy, range(len(photos)))
            images += [image for image in progress.track(copies, len(photos), description="Reading photos") if image]

    streams: list[video.VideoStream] = []
    for file in videos:
        with leaving_out("video"):
            streams += video.find_streams(file)
    streams = _without_live_photo_clips(streams, photos, notify)
    for number, stream in enumerate(streams, 1):
        source = str(stream.path.relative_to(root))
        if sum(other.path == stream.path for other in streams) > 1:
            source += f" (stream {stream.index})"
        prefix = folder / ("frame_" if len(streams) == 1 else f"video{number:03d}_frame_")
        with leaving_out("video"):
            images += video.extract_frames(stream, source, prefix, max_side, frames)
    equirectangular.refuse_untagged(images)
    return images


def _without_live_photo_clips(
    streams: list[video.VideoStream], photos: list[Path], notify: Notify
) -> list[video.VideoStream]:
    """Drops short videos that are named as a photo is. They repeat its view, with fewer pixels and more blur."""
    stems = {photo.with_suffix("") for photo in photos}
    clips = {
        stream.path
        for stream in streams
        if stream.path.with_suffix("") in stems and stream.duration <= _MAX_LIVE_PHOTO_DURATION
    }
    if clips:
        notify(f"Leaving out the clips of Live Photos, {len(clips)} in all, such as {min(clips).name}.")
    return [stream for stream in streams if stream.path not in clips]
