"""The choices in reading a capture. The defaults suit nearly every one."""

from dataclasses import dataclass
from pathlib import Path

from ns_common.limits import DEFAULT_SIDE


@dataclass(frozen=True)
class ColmapOptions:
    """Where the parts of a COLMAP project are, relative to its folder."""

    model: Path | None = None
    """The folder of the model. By default it is found."""
    images: Path = Path("images")
    masks: Path | None = None
    depths: Path | None = None
    y_is_down: bool = True
    """Whether the model's -y is taken for up, and turned to +z."""


@dataclass(frozen=True)
class LoadOptions:
    max_photo_side: int = DEFAULT_SIDE
    """Photos with a longer side are shrunk to this, in pixels."""
    photo_scale: float = 1.0
    """Every photo is scaled by this first."""
    downscale_factor: int | None = None
    """Read `images_N` for this N. By default, the first folder whose photos fit `max_photo_side`."""
    depth_unit: float = 1e-3
    """The unit of depth images, in the poses' unit."""
    colmap: ColmapOptions | None = None
    """If given, the capture is read as a COLMAP project, even if it has a transforms.json too."""

    # A run of format 1 was trained with these four off, and would score otherwise with them on.
    largest_model: bool = True
    """Of several COLMAP models, take the one with most photos, and not the first."""
    find_masks: bool = True
    """Use a `masks` folder beside the photos, though nothing names it."""
    convert_profiles: bool = True
    """Convert photos that have an ICC profile to sRGB."""
    crop_fisheyes: bool = True
    """Undistort a fisheye at the resolution of its centre, and not so that all of its field of view fits."""
