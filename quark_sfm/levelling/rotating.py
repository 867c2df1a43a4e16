"""Rotating a model so that z is up, and its sideways images so that they are upright."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from ns_common.camera import Camera
from quark_sfm.inputs.images import save_image
from quark_sfm.levelling.planes import plane_normals
from quark_sfm.levelling.up import estimate_up, quarter_turns
from quark_sfm.poses.model import SparseModel

_QUARTER_TURN = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
"""Multiplies a pose on the right when its image is turned anticlockwise: the new x is the old y."""


def level(model: SparseModel) -> SparseModel:
    """Returns the model in a world whose z is up."""
    poses = _poses(model)
    up = estimate_up(poses[:, :3, :3], plane_normals(model.points, poses[:, :3, 3]))
    transform = np.eye(4)
    transform[:3, :3] = Rotation.align_vectors([(0, 0, 1)], [up])[0].as_matrix()
    views = {
        name: replace(view, camera=replace(view.camera, pose=transform @ view.camera.pose))
        for name, view in model.views.items()
    }
    return replace(model, views=views, points=model.points @ transform[:3, :3].T)


def set_images_upright(model: SparseModel, folder: Path) -> SparseModel:
    """Turns those images in `folder` that are sideways or upside down in a level model, and their cameras with them.

    A camera path through the photos would otherwise roll over at each of them.
    """
    views = dict(model.views)
    for name, turns in zip(model.views, quarter_turns(_poses(model)[:, :3, :3], np.eye(3)[2]), strict=True):
        if turns:
            with Image.open(folder / name) as image:
                turned = image.rotate(90 * turns, expand=True)
            save_image(turned, folder / name)
        for _ in range(turns):
            views[name] = replace(views[name], camera=_turned(views[name].camera))
    return replace(model, views=views)


def _poses(model: SparseModel) -> np.ndarray:
    return np.stack([view.camera.pose for view in model.views.values()])


def _turned(camera: Camera) -> Camera:
    """Returns the camera of an image that has been given a quarter turn anticlockwise."""
    cx, cy = camera.cy, camera.width - camera.cx
    return Camera(camera.pose @ _QUARTER_TURN, camera.fy, camera.fx, cx, cy, camera.height, camera.width)
