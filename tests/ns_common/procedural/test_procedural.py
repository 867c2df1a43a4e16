"""Generated scenes agree with their own geometry."""

import numpy as np
import pytest
import torch

from ns_common.procedural import tracer
from ns_common.procedural.endless import random_capture
from ns_common.procedural.worlds import random_rig, random_world


@pytest.mark.parametrize("seed", range(4))
def test_a_random_captures_depths_points_and_cameras_agree(capture, seed):
    generated, depths = random_capture(np.random.default_rng(seed), capture.photos[:3], 6, 160, 120)
    count = len(generated.points) // 6
    for view, (camera, depth) in enumerate(zip(generated.cameras, depths, strict=True)):
        x, y, z = camera.project(generated.points[view * count : (view + 1) * count])
        assert np.median(np.abs(depth[y.astype(int).clip(0, 119), x.astype(int).clip(0, 159)] / z - 1)) < 0.01
        assert depth.min() > 0.1
    again, _ = random_capture(np.random.default_rng(seed), capture.photos[:3], 6, 160, 120)
    assert torch.equal(again.photos[3].pixels, generated.photos[3].pixels)


@pytest.mark.parametrize("seed", range(3))
def test_leaving_solids_out_of_tiles_changes_no_pixel(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    cameras = random_rig(rng, 3, 75, 49)
    solids = random_world(rng, cameras, 0)
    culled, touched = tracer.trace(solids, cameras[0], shadows=False), tracer._tiles_touched
    monkeypatch.setattr(tracer, "_tiles_touched", lambda *given: np.ones_like(touched(*given)))
    assert all(map(np.array_equal, culled, tracer.trace(solids, cameras[0], shadows=False)))
