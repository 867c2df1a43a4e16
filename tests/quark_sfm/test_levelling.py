"""Finding up, on made-up cameras and points whose true up is z."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_common.camera import Camera
from quark_sfm.levelling.rotating import level
from quark_sfm.poses.model import SparseModel, View

COUNT = 30
STEPS = np.linspace(0, 1, COUNT)
LOOKING_ALONG_Y = Rotation.from_euler("x", -90, degrees=True)


def scene(*parts):
    """Returns points of the named parts, around the origin."""
    x, y, z = np.random.default_rng(1).uniform(-1, 1, (3, 600))
    shapes = {
        "ground": (4 * x, 4 * y, 0.005 * z),
        "slope": (4 * x, 4 * y, 0.8 * x),
        "wall": (4 * x, 2 + 0.005 * y, 2 + 2 * z),
        "bush": (x, y, 1 + z),
    }
    return np.concatenate([np.stack(shapes[part], 1) for part in parts])


def orbit(degrees, pitch):
    headings = degrees * STEPS
    centres = np.stack([3 * np.sin(np.radians(headings)), -3 * np.cos(np.radians(headings)), 0 * STEPS + 2.5], 1)
    return centres, headings, pitch


def line(start, end, pitch, headings=0):
    return np.linspace(start, end, COUNT), headings, pitch


def tilt_after_levelling(path, points, stored_rolls=0):
    """Returns the error in degrees, for cameras that shake by a degree or so and a model in an arbitrary frame."""
    centres, headings, pitch = path
    angles = np.stack(np.broadcast_arrays(headings, pitch, 0 * STEPS), 1)
    angles += np.random.default_rng(0).normal(0, 1, angles.shape)
    rolls = Rotation.from_euler("z", (angles[:, 2] + stored_rolls)[:, None], degrees=True)
    rotations = Rotation.from_euler("ZX", angles[:, :2], degrees=True) * LOOKING_ALONG_Y * rolls
    frame, poses = Rotation.from_rotvec((1.0, -2.0, 0.5)), np.tile(np.eye(4), (COUNT, 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = (frame * rotations).as_matrix(), frame.apply(centres)
    views = {str(index): View(Camera(pose, 1, 1, 1, 1, 2, 2), 0) for index, pose in enumerate(poses)}
    model = level(SparseModel(views, frame.apply(points), np.zeros(points.shape, np.uint8)))
    found = Rotation.align_vectors(model.points, points)[0]
    assert np.allclose([view.camera.centre for view in model.views.values()], found.apply(centres))
    return np.degrees(np.arccos(found.as_matrix()[2, 2].clip(max=1)))


HAND_HELD = {
    "a third of an orbit, pitched down": (orbit(120, -35), scene("bush")),
    "an orbit on a hillside": (orbit(300, -30), scene("bush", "slope")),
    "a straight walk, pitched down": (line((0, -4, 2.5), (0, 0, 2.5), -25), scene("bush", "ground")),
    "a straight walk with no ground": (line((0, -6, 1.5), (0, -2, 1.5), 0), scene("bush")),
    "a walk along a wall": (line((-2, -2, 1.5), (2, -2, 1.5), 0), scene("wall")),
    "a walk along a wall, pitched up": (line((-2, -2, 1.5), (2, -2, 1.5), 20), scene("wall", "wall", "ground")),
}


@pytest.mark.parametrize("stored_roll", [0, 90, 180, 270])
@pytest.mark.parametrize("name", HAND_HELD)
def test_a_hand_held_capture_is_level_even_if_a_third_of_its_photos_are_turned(name, stored_roll):
    assert tilt_after_levelling(*HAND_HELD[name], stored_roll * (np.arange(COUNT) % 3 == 1)) < 2.5


@pytest.mark.parametrize("headings", [180 * (STEPS > 0.5), 360 * STEPS], ids=["to and fro", "in a circle"])
def test_a_drone_that_looks_straight_down_gives_level_ground(headings):
    assert tilt_after_levelling(line((-3, -1, 6), (3, 1, 6), -90, headings), scene("ground", "bush")) < 1


def test_an_orbit_whose_photos_are_all_sideways_is_level():
    assert tilt_after_levelling(orbit(200, -30), scene("bush", "ground"), 90) < 1
