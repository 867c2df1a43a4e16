"""New views from photos and their cameras, for programs. Nothing here imports nerfstudio."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.errors import UserError
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.weights import SHIPPED


def from_photos(
    photos: Sequence[UInt8[np.ndarray, "height width channels"]],
    cameras: Sequence[Camera],
    points: Float[np.ndarray, "n 3"] | None = None,
    weights: str | PathLike[str] = SHIPPED,
    device: torch.device | str = "cpu",
) -> Synthesizer:
    """Returns a synthesizer whose `render(camera)` draws any view of the scene in these photos.

    Photos are RGB or RGBA bytes. `points` are sparse points on the scene's surfaces, such as those of SfM. Without
    them, some are triangulated by matching the photos.
    """
    if len(photos) != len(cameras) or len(photos) < 2:
        raise UserError(f"There must be at least 2 photos and a camera for each, not {len(photos)} and {len(cameras)}.")
    arrays = [np.array(photo, order="C") for photo in photos]
    for index, (array, camera) in enumerate(zip(arrays, cameras, strict=True)):
        if array.dtype != np.uint8 or array.shape not in [(camera.height, camera.width, depth) for depth in (3, 4)]:
            wanted = f"uint8 of shape ({camera.height}, {camera.width}, 3 or 4)"
            raise UserError(f"Photo {index} is {array.dtype} of shape {array.shape}. Its camera needs {wanted}.")
    known = np.zeros((0, 3), np.float32) if points is None else np.asarray(points, np.float32).reshape(-1, 3)
    known = known[np.isfinite(known).all(1)]
    capture = Capture(cameras, [Photo(torch.from_numpy(one)) for one in arrays], known, np.zeros(known.shape, np.uint8))
    return Synthesizer.of(capture, device, Path(weights))
