"""What a photo's EXIF tags say about its camera."""

import math
from numbers import Real
from typing import Any

from PIL import ExifTags, Image

from quark_sfm.inputs.images import CameraPrior

_IDENTITY_TAGS = "Make", "Model", "LensModel", "FocalLength", "DigitalZoomRatio", "FocalLengthIn35mmFilm"
"""Photos that agree in these tags and in size share their intrinsics."""
_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
"""In millimetres. A 35 mm equivalent focal length gives the same angle of view across this diagonal."""
_MILLIMETRES_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
"""By the value of FocalPlaneResolutionUnit: the inch, the centimetre, the millimetre and the micrometre."""
_DEFAULT_UNIT = 2
"""The inch, which EXIF prescribes where that tag is absent."""
_ASPECT_TOLERANCE = 0.02
"""A photo whose aspect ratio differs by more than this share from the recorded one has been cropped."""
_MIN_FOCAL_LENGTH = 0.2
"""In units of the longer side. It is a field of view of 136°, and wider lenses are not rectilinear."""
_MAX_FOCAL_LENGTH = 6.0
"""In units of the longer side. Longer ones mostly come from editors that shrink a photo and keep its sensor's tags."""


def read_tags(photo: Image.Image) -> dict[str, Any]:
    """Returns the main and the EXIF directory's tags by name."""
    exif = photo.getexif()
    return {ExifTags.TAGS.get(tag, ""): value for tag, value in (dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)).items()}


def camera_prior(tags: dict[str, Any], stored_size: tuple[int, int], size: tuple[int, int]) -> CameraPrior:
    """Returns the prior for a photo whose file has `stored_size`, and which has been turned and shrunk to `size`."""
    estimates = _from_equivalent(tags, size), _from_sensor(tags, stored_size)
    plausible = [focal * max(size) for focal in estimates if _MIN_FOCAL_LENGTH <= focal <= _MAX_FOCAL_LENGTH]
    return CameraPrior(*size, next(iter(plausible), None), str([tags.get(name) for name in _IDENTITY_TAGS]))


def _from_equivalent(tags: dict[str, Any], size: tuple[int, int]) -> float:
    """Returns the focal length in units of the longer side from its 35 mm equivalent, or 0."""
    return _number(tags, "FocalLengthIn35mmFilm") / _FULL_FRAME_DIAGONAL * math.hypot(*size) / max(size)


def _from_sensor(tags: dict[str, Any], stored_size: tuple[int, int]) -> float:
    """Returns the focal length in units of the longer side from the sensor's pixels per millimetre, or 0.

    That resolution refers to the size that the camera recorded, which is not the file's if it was shrunk since.
    """
    recorded = _number(tags, "ExifImageWidth"), _number(tags, "ExifImageHeight")
    short, long = sorted(recorded if all(recorded) else stored_size)
    unit = _MILLIMETRES_PER_UNIT.get(tags.get("FocalPlaneResolutionUnit", _DEFAULT_UNIT))
    if unit is None or not math.isclose(long / short, max(stored_size) / min(stored_size), rel_tol=_ASPECT_TOLERANCE):
        return 0.0
    return _number(tags, "FocalLength") * _number(tags, "FocalPlaneXResolution") / unit / long


def _number(tags: dict[str, Any], name: str) -> float:
    """Returns a tag's value, or 0 if it is absent or is no number, as the 0/0 of a manual lens is not."""
    value = tags.get(name)
    return float(value) if isinstance(value, Real) and float(value) > 0 else 0.0
