"""Picking sharp frames, evenly spread in time, from each stream of a video."""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

import av
import cv2
import numpy as np
from av.stream import Disposition
from PIL import Image
from rich.progress import Progress

from ns_common.errors import UserError
from ns_common.limits import require_at_most
from quark_sfm.inputs import equirectangular
from quark_sfm.inputs.colour import to_srgb
from quark_sfm.inputs.images import CameraPrior, InputImage, save_image

_DEFAULT_FRAMES_PER_SECOND = 3
"""At a walking pace, frames a third of a second apart overlap enough to be matched."""
_DEFAULT_MIN_FRAMES = 30
"""A short video gives this many frames, since fewer leave too few views to train on."""
_DEFAULT_MAX_FRAMES = 300
"""A long video gives this many frames, which bounds the time that structure from motion takes."""
_USUAL_FRAME_RATE = 30
"""In frames a second. It is assumed for a stream that has neither timestamps nor a rate."""
_SHARPNESS_SIDE = 640
"""In pixels. Sharpness is measured at this size, where noise counts for less than edges do."""
_NOT_FOOTAGE = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
"""The flags of streams that hold cover art or thumbnails."""


@dataclass(frozen=True)
class VideoStream:
    """One stream of moving pictures in a file. Some cameras record one for each lens."""

    path: Path
    index: int
    """Its place among all the streams of the file."""
    times: list[float]
    """The presentation time of each frame in seconds, in ascending order."""
    timestamped: bool
    """Whether the file states those times. If not, they follow from the frame rate."""

    @property
    def duration(self) -> float:
        return self.times[-1] - self.times[0]


def find_streams(path: Path) -> list[VideoStream]:
    """Lists a file's video streams, without its cover art and thumbnails. It reads the packets but decodes none."""
    with _opened(path) as container:
        footage = [stream for stream in container.streams.video if not stream.disposition & _NOT_FOOTAGE]
        stamps: dict[int, list[int | None]] = {stream.index: [] for stream in footage if stream.codec_context}
        for packet in _packets(container, footage):
            if packet.size and not packet.is_discard and packet.stream_index in stamps:
                stamps[packet.stream_index].append(packet.pts)
        streams = [_timed(path, stream, own) for stream in footage if len(own := stamps.get(stream.index, [])) > 1]
    if not streams:
        raise _not_a_video(path)
    return streams


def extract_frames(
    stream: VideoStream, source: str, prefix: Path, max_side: int, wanted: int | None
) -> list[InputImage]:
    """Cuts the stream into `wanted` spans of time, and saves the sharpest frame of each as `prefix` and its number."""
    default = min(max(round(_DEFAULT_FRAMES_PER_SECOND * stream.duration), _DEFAULT_MIN_FRAMES), _DEFAULT_MAX_FRAMES)
    starts, images = span_starts(stream.times, wanted or default), []
    with _opened(stream.path) as container, Progress() as progress:
        [video] = (video for video in container.streams.video if video.index == stream.index)
        frames = progress.track(_decoded(container, video, stream), len(stream.times), description="Reading a video")
        for _, span in groupby(frames, lambda frame: bisect_right(starts, frame.time)):
            best = max(span, key=lambda frame: _sharpness(frame.pixels))
            if equirectangular.frame_is_tagged(best.pixels):
                raise equirectangular.EquirectangularError(source)
            image = _displayed(best.pixels, float(video.sample_aspect_ratio or 1), max_side)
            images.append(
                InputImage(
                    name=save_image(image, prefix.with_name(f"{prefix.name}{best.number:06d}")),
                    source=f"{source} at {best.time - stream.times[0]:.2f} s",
                    camera=CameraPrior(*image.size, identity=source),
                    sequence=source,
                    equirectangular=equirectangular.looks_equirectangular(image),
                )
            )
    if not images:
        raise _not_a_video(stream.path)
    return images


def span_starts(times: list[float], spans: int) -> list[float]:
    """Returns the time of the first frame of each span, or of every frame if there are fewer frames than spans.

    The spans are equally long, except that each holds at least one frame: after a pause in the recording, the time
    that remains is shared among the spans that remain.
    """
    unique = np.unique(times)
    if len(unique) <= spans:
        return unique.tolist()
    interval = np.diff(unique).min()
    firsts, boundary, end = [0], unique[0], 2 * unique[-1] - unique[-2]
    for remaining in range(spans - 1, 0, -1):
        boundary += (end - boundary) / (remaining + 1)
        first = np.searchsorted(unique, boundary - interval / 2)  # Rounding must not move a frame to another span.
        firsts.append(int(np.clip(first, firsts[-1] + 1, len(unique) - remaining)))
        boundary = max(boundary, unique[firsts[-1]] - interval)
    return unique[firsts].tolist()


@dataclass(frozen=True)
class _Frame:
    number: int
    time: float
    """In seconds, on the clock of `VideoStream.times`."""
    pixels: av.VideoFrame


def _not_a_video(path: Path) -> UserError:
    return UserError(f"{path} is truncated, or is not a video. For photos, name their folder.")


@contextmanager
def _opened(path: Path) -> Iterator[av.container.InputContainer]:
    try:
        # The whitelist keeps a playlist that poses as a video from reaching the network.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}) as container:
            yield container
    except av.FFmpegError as error:
        raise _not_a_video(path) from error


def _packets(container: av.container.InputContainer, streams: list[av.VideoStream]) -> Iterable[av.Packet]:
    """Yields the packets of `streams`, as far as the file is whole."""
    with suppress(av.InvalidDataError):
        yield from container.demux(*streams) if streams else ()


def _timed(path: Path, video: av.VideoStream, stamps: list[int | None]) -> VideoStream:
    """AVI and raw streams store no presentation times, and have a constant frame rate."""
    if None in stamps or "avi" in video.container.format.name:
        rate = float(video.guessed_rate or _USUAL_FRAME_RATE)
        return VideoStream(path, video.index, [number / rate for number in range(len(stamps))], timestamped=False)
    return VideoStream(path, video.index, sorted(_seconds(stamp or 0, video) for stamp in stamps), timestamped=True)


def _seconds(stamp: int, video: av.VideoStream) -> float:
    return stamp * float(video.time_base or 0)


def _decoded(container: av.container.InputContainer, video: av.VideoStream, stream: VideoStream) -> Iterator[_Frame]:
    """Yields the frames in the order in which they are shown. Damaged packets are skipped, as players skip them."""
    require_at_most("pixels", video.codec_context.width * video.codec_context.height, stream.path)
    video.codec_context.thread_type = "AUTO"
    numbers = count()
    for packet in _packets(container, [video]):
        with suppress(av.InvalidDataError):
            for pixels in video.decode(packet):
                number = next(numbers)
                if stream.timestamped and pixels.pts is not None:
                    yield _Frame(number, _seconds(pixels.pts, video), pixels)
                else:
                    yield _Frame(number, stream.times[min(number, len(stream.times) - 1)], pixels)


def _sharpness(frame: av.VideoFrame) -> float:
    """Returns the standard deviation of the Laplacian of the frame's luma."""
    width, height = _fitted(frame.width, frame.height, _SHARPNESS_SIDE)
    grey = frame.to_ndarray(width=width, height=height, format="gray", interpolation="AREA")
    return float(cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1][0, 0])


def _displayed(frame: av.VideoFrame, pixel_aspect: float, max_side: int) -> Image.Image:
    """Returns the frame as a player shows it: with square pixels, and turned or mirrored by its display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    # A stored pixel (x, y) is shown at (a·x + c·y, b·x + d·y).
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else struct.unpack_from("5i", bytes(matrix))
    size = _fitted(frame.width * max(pixel_aspect, 1), frame.height / min(pixel_aspect, 1), max_side)
    image = to_srgb(frame, size)
    if abs(b) > abs(a):
        image, a, d = image.transpose(Image.Transpose.TRANSPOSE), c, b
    if a < 0:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if d < 0:
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return image


def _fitted(width: float, height: float, max_side: int) -> tuple[int, int]:
    scale = min(1, max_side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
