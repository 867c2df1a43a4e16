"""`quark render`: views of a bare capture along a path, as a video or as images."""

import json
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tyro.conf import Positional

from ns_common.errors import UserError
from ns_common.files import written
from ns_common.limits import DEFAULT_SIDE

if TYPE_CHECKING:
    from ns_common.camera import Camera

_CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".webm": "libvpx-vp9"}
_FPS = 24.0
_FRAMES_A_PHOTO, _FEWEST_FRAMES, _MOST_FRAMES = 4, 120, 720


def render(
    scene: Positional[Path],
    output: Path = Path("tour.mp4"),
    camera_path: Path | None = None,
    frames: int | None = None,
    weights: Path | None = None,
    max_photo_side: int = DEFAULT_SIDE,
) -> None:
    """Draws new views of a capture along a camera path, with no training.

    Args:
        scene: The capture's folder.
        output: A video (.mp4, .mov, .mkv or .webm), or else a new folder for PNG frames.
        camera_path: A path saved from the viewer's Render tab. By default, a tour past the photos in name order.
        frames: The length of that tour. By default 4 for each photo, from 120 to 720.
        weights: A file that `quark export` wrote. By default, the shipped weights.
        max_photo_side: Photos with a longer side are shrunk to this. The tour has their size.
    """
    from rich.progress import track

    from ns_common.camera_paths import tour
    from ns_common.capture.photo import as_pixels
    from quark_cli.scenes import open_scene

    video = output.suffix.lower() in _CODECS
    if not video and output.suffix[1:].isalpha() and not output.is_dir():
        raise UserError(f"--output must be a folder, or end in one of {', '.join(_CODECS)}; not in {output.suffix}.")
    if not video and output.exists() and (output.is_file() or any(output.iterdir())):
        raise UserError(f"{output} is not an empty folder, and frames would mix with what it holds.")
    if frames is not None and (camera_path or not 1 <= frames <= 100_000):
        raise UserError("--frames must be from 1 to 100,000, and a --camera-path has its own.")
    cameras, fps = _read_path(camera_path) if camera_path else ([], _FPS)

    pipeline = open_scene(scene, weights, max_photo_side)
    taken = pipeline.datamanager.train_dataset.capture.cameras
    cameras = cameras or tour(taken, frames or min(max(_FRAMES_A_PHOTO * len(taken), _FEWEST_FRAMES), _MOST_FRAMES))
    drawn = (
        pipeline.model.draw(camera, pipeline.model.config.background).colour for camera in track(cameras, "Drawing")
    )
    images = (as_pixels(colour).numpy(force=True) for colour in drawn)
    if video:
        _write_video(images, output, (cameras[0].width, cameras[0].height), fps)
    else:
        _write_frames(images, output)
    print(f"Wrote {len(cameras)} frames to {output}")


def _read_path(path: Path) -> tuple[list["Camera"], float]:
    from nerfstudio.cameras.camera_paths import get_path_from_json

    from ns_common.capture.checks import check_camera
    from ns_common.capture.lens import Lens
    from ns_common.host.cameras import from_nerfstudio

    try:
        meta = json.loads(path.read_bytes())
        cameras = from_nerfstudio(get_path_from_json(meta))
        fps = float(len(cameras) / meta["seconds"] if meta.get("seconds") else meta.get("fps", _FPS))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, RuntimeError, AssertionError, ArithmeticError) as error:
        raise UserError(f"{path} is not a camera path as the viewer saves them ({error!r}).") from error
    if meta.get("camera_type", "perspective").lower() != "perspective":
        raise UserError(f"{path} is for a {meta['camera_type']} camera, and only perspective ones can be rendered.")
    for camera in cameras:
        check_camera(camera, Lens(()), path)
    return cameras, fps


def _write_frames(images: Iterable[np.ndarray], folder: Path) -> None:
    from PIL import Image

    for index, image in enumerate(images):
        with written(folder / f"{index:05d}.png") as scratch:
            Image.fromarray(image).save(scratch, compress_level=1)


def _write_video(images: Iterable[np.ndarray], path: Path, size: tuple[int, int], fps: float) -> None:
    from imageio_ffmpeg import write_frames

    even = ["-vf", "crop=trunc(iw/2)*2:trunc(ih/2)*2:0:0", "-crf", "20"]  # Players need even sides.
    with written(path.absolute()) as scratch:
        codec = _CODECS[path.suffix.lower()]
        video = write_frames(
            str(scratch), size, fps=fps, codec=codec, quality=None, macro_block_size=1, output_params=even
        )
        with closing(video):
            video.send(None)
            for image in images:
                video.send(image)
