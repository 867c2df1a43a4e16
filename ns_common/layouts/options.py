"""The choices in reading a capture. The defaults suit nearly every one."""

from dataclasses import dataclass
from pathlib import Path

from ns_common.limits import DEFAULT_SIDE


@dataclass(frozen=True)
class ColmapOptions:
    """Says where the parts of a COLMAP project are, relative to its folder."""

    model: Path | None = None
    """This folder holds the model, or numbered sub-models. By default the usual folders are searched."""
    images: Path = Path("images")
    masks: Path | None = None
    """This folder holds masks for some or all of the photos. By default a folder called `masks` is looked for."""
    depths: Path | None = None
    y_is_down: bool = True
    """Whether the model's -y is taken for up, and rotated to +z."""


@dataclass(frozen=True)
class LoadOptions:
    """Says at what size a capture's photos are read, and how its files are interpreted."""

    max_photo_side: int = DEFAULT_SIDE
    """Photos with a longer side are shrunk to this, in pixels."""
    photo_scale: float = 1.0
    """Every photo is scaled by this first."""
    downscale_factor: int | None = None
    """Photos are read from `images_N` for this N. By default, from the first folder that fits `max_photo_side`."""
    depth_unit: float = 1e-3
    """This is the unit of depth images, in the poses' unit."""
    colmap: ColmapOptions | None = None
    """If this is given, the capture is read as a COLMAP project, even if it has a transforms.json too."""

    # A run of format 1 was trained with these four off, and would score otherwise with them on.
    largest_model: bool = True
    """Take the COLMAP sub-model with most photos rather than the first, and refuse a named model that is not there."""
    find_masks: bool = True
    """Find masks under COLMAP's names too, for only some photos, and in a `masks` folder that nothing names."""
    convert_profiles: bool = True
    """Convert photos that have an ICC profile to sRGB."""
    crop_fisheyes: bool = True
    """Undistort a wide lens at the resolution of its centre, and mask the pixels that it never saw."""
