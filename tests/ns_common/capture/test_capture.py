"""A capture's extent and depth range, and training on a saved one."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from ns_common.capture import Capture
from ns_common.capture.sparse_points import depth_range, find_sparse_points
from ns_common.procedural.courtyard import photograph


def test_both_engines_train_a_saved_capture_without_nerfstudio(capture, tmp_path):
    capture.save(tmp_path / "capture")
    script = """
import sys
sys.modules["nerfstudio"] = None
from gs_ns.recipe import Recipe
from gs_ns.training import SplatTraining
from ns_common.capture import Capture
from ns_common.training import Plan
from quark_ns.sources.scene import Scene
from quark_ns.training import fine_tuning, recipe
from quark_ns.weights import load_weights

capture = Capture.load(sys.argv[1])
assert SplatTraining(capture, Recipe(), Plan(9)).step() > 0
network = load_weights()
assert fine_tuning.FineTuning(network, Scene(capture, network.preset), recipe.Recipe(), Plan(9)).step() > 0
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "capture"]).returncode == 0


def test_extent_is_the_papers_and_survives_coincident_cameras(capture):
    a, b = capture.cameras[0], capture.cameras[-1]
    assert replace(capture, cameras=[a, b]).extent == pytest.approx(1.1 * np.linalg.norm(a.centre - b.centre) / 2)
    assert 1 < replace(capture, cameras=[a, a]).extent < 10


def test_without_points_the_depth_range_comes_from_the_photos():
    capture = photograph(6, 320, 240, turn=0.1)
    found = find_sparse_points(Capture(capture.cameras, capture.photos))
    near, far = depth_range(capture.cameras[3], found)
    true_near, true_far = depth_range(capture.cameras[3], capture.points)
    assert 0.6 < near / true_near < 1.3 and 0.8 < far / true_far < 2
