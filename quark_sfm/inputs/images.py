"""The images of a capture in the making: what is known of each, and how it is saved."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from PIL import Image

_JPEG_QUALITY = 96
"""On Pillow's scale of 100. With no chroma subsampling, its error is well under that of a trained scene."""


@dataclass(frozen=True)
class CameraPrior:
    """What is known of an image's camera before structure from motion. Images with equal priors share intrinsics."""

    width: int
    height: int
    focal_length: float | None = None
    """In pixels, if the tags give it."""
    identity: str = ""
    """Tells cameras of one size apart: a photo's make, model and zoom, or a frame's video stream."""


@dataclass(frozen=True)
class InputImage:
    """A photo or a video's frame that has been saved in the capture's folder of images."""

    name: str
    """The file's name in that folder."""
    source: str
    """How messages refer to it, such as "IMG_12.HEIC" or "walk.mov at 3.20 s"."""
    camera: CameraPrior
    sequence: str = ""
    """The video stream that it comes from. All photos belong to the sequence with no name."""
    equirectangular: bool = False
    """Whether its pixels look like those of a 360° panorama."""

    @property
    def has_alpha(self) -> bool:
        return self.name.endswith(".png")


def save_image(image: Image.Image, stem: Path) -> str:
    """Saves the pixels alone, so that no location, time or serial number is kept, and returns the file's name.

    The file is a PNG if any pixel is transparent, and otherwise a JPEG. Colours under clear pixels become black.
    """
    if image.mode == "RGBA" and image.getchannel("A").getextrema() != (255, 255):
        visible = image.getchannel("A").point(lambda alpha: 255 * (alpha > 0))
        image, path = Image.composite(image, Image.new("RGBA", image.size), visible), stem.with_suffix(".png")
    else:
        image, path = image.convert("RGB"), stem.with_suffix(".jpg")
    image.info = {}
    # Given a file, Pillow writes a JPEG to its descriptor and overlooks a write that a full disk cuts short.
    encoded = BytesIO()
    image.save(encoded, Image.registered_extensions()[path.suffix], quality=_JPEG_QUALITY, subsampling=0)
    path.write_bytes(encoded.getvalue())
    return path.name
