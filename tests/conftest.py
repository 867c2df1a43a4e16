from dataclasses import replace

import pytest

from ns_common.procedural.courtyard import photograph
from ns_common.procedural.folder import write_folder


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
