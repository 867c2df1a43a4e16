"""`quark render`: new views of a capture along a camera path, as a video or as images, with no training."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tyro.conf import Positional

from ns_common.errors import UserError
from ns_common.files import written_folder
from ns_common.image.video import CODECS, write_video
from ns_common.limits import DEFAULT_SIDE

if TYPE_CHECKING:
    from quark_cli.render.path_file import CameraPath
    from quark_ns.rendering.synthesis import Synthesizer

_FRAMES_PER_PHOTO = 4
"""The default tour has this many frames for each photo, so that it passes six photos a second."""
_SHORTEST_TOUR = 120
"""The fewest frames of the default tour, which last 5 seconds."""
_LONGEST_TOUR = 720
"""The most frames of the default tour, which last 30 seconds."""
_MOST_FRAMES = 100_000
"""The most frames that can be asked for, which is as many as names of five digits can number."""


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
        output: The video to write (.mp4, .mov, .mkv or .webm), or else a new folder for PNG frames.
        camera_path: A path that the viewer's Render tab saved, with its crop box and background. Without one, the
            camera tours past the photos in the order of their names.
        frames: The number of frames in that tour. By default there are 4 for each photo, from 120 to 720.
        weights: The network's weights, as `quark export` wrote them. By default, the shipped ones are used.
        max_photo_side: Photos with a longer side are shrunk to this many pixels. The tour has their size.
    """
    from ns_common.camera_paths import tour
    from ns_common.layouts import LoadOptions, load_capture
    from ns_common.native.device import best_device
    from quark_cli.render.path_file import CameraPath, read_camera_path
    from quark_cli.runs import is_run
    from quark_ns.rendering.synthesis import Synthesizer
    from quark_ns.weights import SHIPPED

    is_video = output.suffix.lower() in CODECS
    if not is_video and output.suffix[1:].isalpha() and not output.is_dir():
        raise UserError(f"--output must be a folder, or end in one of {', '.join(CODECS)}; not in {output.suffix}.")
    if not is_video and (output.is_file() or any(output.glob("[!.]*"))):
        raise UserError(f"{output} is not an empty folder, and frames would mix with what it holds.")
    if frames is not None and (camera_path or not 1 <= frames <= _MOST_FRAMES):
        raise UserError(f"--frames must be from 1 to {_MOST_FRAMES:,}, and a --camera-path has its own.")
    path = None if camera_path is None else read_camera_path(camera_path)

    if is_run(scene):
        raise UserError(f"{scene} is a run, not a capture. `ns-render` opens its config.yml.")
    capture = load_capture(scene, LoadOptions(max_photo_side=max_photo_side))
    if path is None:
        usual = min(max(_FRAMES_PER_PHOTO * len(capture.cameras), _SHORTEST_TOUR), _LONGEST_TOUR)
        path = CameraPath(tour(capture.cameras, frames or usual))
    images = _draw(Synthesizer.of(capture, best_device(), weights or SHIPPED), path)
    if is_video:
        write_video(images, output, path.fps)
    else:
        _write_frames(images, output)
    print(f"Wrote {len(path.cameras)} frames to {output}")


def _draw(synthesizer: "Synthesizer", path: "CameraPath") -> Iterator[np.ndarray]:
    """Yields the path's frames as RGB bytes, under a progress bar."""
    from rich.progress import track

    from ns_common.capture.photo import as_pixels
    from quark_ns.rendering.cropping import render_cropped

    for camera in track(path.cameras, "Drawing"):
        if path.crop is None:
            rendering = synthesizer.render(camera, path.background)
        else:
            rendering = render_cropped(synthesizer, camera, path.background, path.crop.contains)
        yield as_pixels(rendering.colour).numpy(force=True)


def _write_frames(images: Iterable[np.ndarray], folder: Path) -> None:
    """Writes numbered PNGs. The folder gets all of them or none."""
    from PIL import Image

    with written_folder(folder) as scratch:
        for index, image in enumerate(images):
            Image.fromarray(image).save(scratch / f"{index:05d}.png", compress_level=1)
