"""Starting from a splat file. No format says which frame it is in, so the photos decide."""

from pathlib import Path

import numpy as np
import torch

from gs_ns.formats import load_stored_splats
from gs_ns.gaussians import Gaussians
from gs_ns.splats import Splats
from ns_common.camera import Z_UP_FROM_Y_DOWN
from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.image.metrics import masked
from ns_common.rendering import BLACK

_VIEWS = 6
"""The photos that each candidate frame is compared with."""
_SIDE = 128
"""The longer side at which they are compared, in pixels. A wrong frame shows even at this size."""
_NEAR = 0.01
"""The near plane for that comparison, in extents."""
_MIN_CORRELATION = 0.5
"""Splats whose renderings correlate less than this with the photos, in every frame, are of another scene."""


def load_seeds(path: Path, capture: Capture) -> Gaussians:
    """The file's Gaussians, moved to the capture's frame from whichever frame makes them look most like the photos."""
    stored = load_stored_splats(path)
    splats, world, offset = stored.splats, capture.world_transform, stored.to_dataset
    frames = {
        "the capture's own coordinates": world @ offset,
        "the coordinates of the COLMAP model that the capture was made from": world @ Z_UP_FROM_Y_DOWN @ offset,
        "the upright frame of `quark export`": np.linalg.inv(stored.axes),
        "the frame of `ns-export`": np.eye(4),
    }
    plain = Splats(splats.gaussians.with_sh_degree(0), splats.antialiased)
    correlation = {name: _correlation(plain.moved(matrix), capture) for name, matrix in frames.items()}
    best = max(correlation, key=correlation.__getitem__)
    if correlation[best] < _MIN_CORRELATION:
        raise UserError(f"{path} does not look like these photos in any of: {'; '.join(frames)}.")
    print(f"Starting from {len(splats):,} Gaussians, which are in {best}.")
    return splats.moved(frames[best]).gaussians


def _correlation(splats: Splats, capture: Capture) -> float:
    """The mean correlation of a few small renderings with their photos."""
    splats, found = Splats(splats.gaussians, splats.antialiased, _NEAR * capture.extent), []
    for view in range(0, len(capture.cameras), 1 + len(capture.cameras) // _VIEWS):
        camera = capture.cameras[view].within_side(_SIDE)
        photo = capture.photos[view].resized(camera.width, camera.height)
        pair = masked(torch.stack([splats.render(camera).colour.clamp(0, 1), photo.over(BLACK)]), photo.mask)
        found.append(float(torch.corrcoef((pair - pair.mean((2, 3), keepdim=True)).flatten(1))[0, 1].nan_to_num()))
    return float(np.mean(found))
