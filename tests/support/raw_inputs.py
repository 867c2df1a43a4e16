"""Photos and videos as cameras save them, for the tests of `quark prepare`. The ffmpeg program encodes the videos."""

import subprocess
from functools import cache

import imageio_ffmpeg
import numpy as np
from PIL import Image

from ns_common.procedural.courtyard import photograph
from quark_sfm.inputs.reading import read_input

PATCHES = np.array([(200, 40, 40), (60, 150, 60), (40, 80, 200), (225, 172, 140), (128,) * 3, (255,) * 3, (20,) * 3])
"""The sRGB colours of the test chart."""


@cache
def walk():
    """Returns the true cameras and the photos of a short walk round the courtyard's table, whose z is up."""
    capture = photograph(10, 400, 300, turn=0.12)
    return capture.cameras, [Image.fromarray(photo.pixels.numpy()) for photo in capture.photos]


def chart(colours, width=224, height=32):
    """Returns an array with a vertical stripe of each colour."""
    return np.tile(np.asarray(colours)[np.arange(width) * len(colours) // width], (height, 1, 1))


def chart_colours(image):
    """Returns the colour in the middle of each of the test chart's stripes."""
    columns = (2 * np.arange(len(PATCHES)) + 1) * image.width // (2 * len(PATCHES))
    return np.asarray(image, int)[image.height // 2, columns]


def ffmpeg(*arguments, data=b""):
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *map(str, arguments)], input=data, check=True)


def write_video(path, frames, *options, rate=10):
    """Encodes RGB frames, by default as H.264 with little loss. `options` are ffmpeg's for the output."""
    frames = np.stack(frames).astype(np.uint8)
    source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{frames.shape[2]}x{frames.shape[1]}", "-r", rate, "-i", "-"
    ffmpeg(*source, "-pix_fmt", "yuv420p", "-crf", 10, "-preset", "veryfast", *options, path, data=frames.tobytes())
    return path


def read_images(source, folder, frames=None, max_side=1600):
    """Reads `source` into the new `folder`. Returns the images' records, their pixels and the notes to the user."""
    folder.mkdir()
    records = read_input(source, folder, max_side, frames, (notes := []).append)
    return records, [Image.open(folder / record.name).copy() for record in records], notes
