"""Quark on real photos with measured depth: the motorcycle pair of Middlebury 2014, which scikit-image ships."""

import numpy as np
from skimage.data import stereo_motorcycle

from ns_common.camera import Camera
from quark_ns.views import from_photos

FOCAL, CENTRE, CENTRE_OFFSET, BASELINE = 994.978, (311.193, 254.877), 31.086, 193.001
"""The calibration that scikit-image documents for its copy: in pixels, but for the baseline in millimetres."""


def test_the_depth_of_a_real_stereo_pair_is_its_measured_depth():
    """The depth range and all else come from the two photos and their cameras alone."""
    left, right, true_disparity = stereo_motorcycle()
    (height, width), moved = true_disparity.shape, np.eye(4)
    moved[0, 3] = BASELINE
    cameras = [
        Camera(pose, FOCAL, FOCAL, CENTRE[0] + offset, CENTRE[1], width, height)
        for pose, offset in ((np.eye(4), 0), (moved, CENTRE_OFFSET))
    ]
    depth = from_photos([left, right], cameras).render(cameras[0]).depth.numpy()
    known = np.isfinite(true_disparity)
    errors = np.abs(FOCAL * BASELINE / depth - CENTRE_OFFSET - true_disparity)[known]
    assert np.median(errors) < 0.4 and (errors < 2).mean() > 0.8  # In pixels of disparity, which spans 7 to 60.
