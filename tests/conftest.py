"""Small generated captures, which the tests of every package share."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ns_common.capture.photo import Photo
from ns_common.procedural.courtyard import courtyard, photograph
from ns_common.procedural.folder import write_folder
from ns_common.procedural.tracer import trace
from quark_ns.data import datasets


@pytest.fixture(scope="session")
def capture():
    """17 small photos along a sixth of the orbit."""
    return photograph(17, 112, 80, turn=1 / 6)


@pytest.fixture(scope="session")
def split(capture):
    """The capture without its 9th view, then that view's camera and photo."""
    rest = {name: [*(items := getattr(capture, name))[:8], *items[9:]] for name in ("cameras", "photos", "names")}
    return replace(capture, **rest), capture.cameras[8], capture.photos[8]


@pytest.fixture(scope="session")
def capture_folder(capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "café scene"
    write_folder(capture, folder)
    return folder


@pytest.fixture(scope="session")
def film(capture):
    """A rig of 5 cameras at 3 instants, in which the ball on the table rises."""
    cameras, photos = [], []
    for time in 0.0, 0.5, 1.0:
        solids = courtyard(np.random.default_rng(0))
        solids[4, :3] += 0, 0.9 * time, 0.3 * time
        cameras += [replace(camera, time=time) for camera in capture.cameras[4:14:2]]
        photos += [Photo(torch.from_numpy(trace(solids, camera)[0])) for camera in cameras[-5:]]
    return replace(capture, cameras=cameras, photos=photos, names=capture.names[:15])


@pytest.fixture(autouse=True)
def small_generated_scenes(monkeypatch):
    """Tracing one at its real size takes seconds."""
    monkeypatch.setattr(datasets, "_GENERATED_VIEWS", 5)
    monkeypatch.setattr(datasets, "_GENERATED_SIZE", (96, 64))
