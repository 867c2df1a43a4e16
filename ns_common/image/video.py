"""Writing frames as a video, with the ffmpeg that imageio-ffmpeg ships."""

import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe
from jaxtyping import UInt8

from ns_common.files import written

CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".webm": "libvpx-vp9"}
"""The encoder for each container, by its suffix."""
_CRF = 20
"""The encoders' constant rate factor. At this value the loss is hard to see."""
_FILTERS = (
    "crop=trunc(iw/2)*2:trunc(ih/2)*2:0:0",  # Chroma is stored at half size, so the sides must be even.
    "scale=out_color_matrix=bt709:out_range=tv:flags=bicubic+accurate_rnd",
    "format=yuv420p",
    "setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709:range=tv",
)
"""These convert to limited-range BT.709, and tag the video so. ffmpeg's default is BT.601 with no tag."""


def write_video(frames: Iterable[UInt8[np.ndarray, "height width 3"]], path: Path, fps: float) -> None:
    """Encodes one or more RGB frames as a BT.709 video. The file at `path` is replaced only by a whole video.

    ffmpeg is run directly, because imageio-ffmpeg's writer ignores its failures, such as a full disk.
    """
    rest = iter(frames)
    first = next(rest)
    height, width, _ = first.shape
    with written(path) as scratch:
        command = [get_ffmpeg_exe(), "-loglevel", "error", "-xerror"]
        command += ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(fps), "-i", "-"]
        command += ["-vf", ",".join(_FILTERS), "-c:v", CODECS[path.suffix.lower()], "-crf", str(_CRF)]
        _pipe(chain([first], rest), [*command, f"file:{scratch}"])


def _pipe(frames: Iterable[np.ndarray], command: list[str]) -> None:
    """Feeds the frames to ffmpeg, and raises OSError with the cause if it reports any error."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdin is not None
    try:
        with suppress(BrokenPipeError):  # ffmpeg has given up, and says why.
            for frame in frames:
                process.stdin.write(frame.tobytes())
        errors = process.communicate()[1].decode(errors="replace").strip()
    finally:
        process.kill()
        process.wait()
    if process.returncode or errors:
        # A line reads "[muxer @ address] what it tried: the system's reason".
        cause = re.split(r": |\] ", errors.partition("\n")[0])[-1].rstrip(".")
        raise OSError(cause or f"ffmpeg ended with status {process.returncode}")
