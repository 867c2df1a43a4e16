"""Picking the sharp frames of a video."""

from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
from imageio_ffmpeg import read_frames
from PIL import Image
from rich.progress import track

from ns_common.errors import UserError
from quark_sfm.photos import Optics, Shot, save

_SUFFIXES = ".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".3gp"
_A_SECOND, _FEWEST, _MOST = 3, 30, 300
_JUDGED_SIDE, _USUAL_FPS = 640, 30


def only_one(path: Path) -> Path:
    """The video that was named, or the one in the folder that was."""
    if path.is_file():
        return path
    videos = [one for one in path.iterdir() if one.suffix.lower() in _SUFFIXES and not one.name.startswith(".")]
    if len(videos) != 1:
        raise UserError(f"{path} has no photos, and {len(videos)} videos. Name a folder of photos, or one video.")
    return videos[0]


def sharpest_frames(video: Path, images: Path, side: int, count: int | None) -> list[Shot]:
    """The video is cut into `count` equal spans, and each gives its sharpest frame. ffmpeg turns them upright."""
    fitted = f"scale='min(iw,{side})':'min(ih,{side})':force_original_aspect_ratio=decrease:flags=area"
    # The whitelist keeps a playlist that poses as a video from reaching the network.
    options = {"input_params": ["-protocol_whitelist", "file"], "output_params": ["-vf", fitted]}
    with closing(read_frames(str(video.absolute()), **options)) as stream:
        try:
            meta = next(stream)
        except (OSError, RuntimeError, IndexError, AttributeError) as error:
            raise UserError(f"{video} is truncated, or is not a video. For photos, name their folder.") from error
        (width, height), fps = meta["size"], meta["fps"] or _USUAL_FPS
        total = round(meta["duration"] * fps)
        wanted = count or min(max(round(_A_SECOND * meta["duration"]), _FEWEST), _MOST)
        span = max(1.0, total / wanted) if total else fps / _A_SECOND  # A recorded stream may state no length.

        def frames() -> Iterator[tuple[int, np.ndarray]]:
            for index, data in enumerate(track(stream, "Reading the video", total or None)):
                yield index, np.frombuffer(data, np.uint8).reshape(height, width, 3)

        shots = []
        for _, group in groupby(frames(), lambda frame: int(frame[0] / span)):
            index, pixels = max(group, key=lambda frame: _sharpness(frame[1]))
            name, size = save(Image.fromarray(pixels), images / f"frame_{index:06d}", side)
            shots.append(Shot(name, f"the frame at {index / fps:.1f} s", Optics(*size)))
    return shots


def _sharpness(pixels: np.ndarray) -> float:
    """On a small copy, where noise counts for less than edges do."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    while max(grey.shape) > 1.5 * _JUDGED_SIDE:
        grey = cv2.pyrDown(grey)
    return float(cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1][0, 0])
