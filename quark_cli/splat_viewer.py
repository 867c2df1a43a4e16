"""Serving splats for the browser to draw. viser draws each in one colour, whatever the direction."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import viser
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from viser.transforms import SO3

from gs_ns.editing.transform import Similarity, harmonics, moved
from gs_ns.gaussians import SH_DC, Gaussians
from ns_common.camera import Camera, central, centres

_RADIUS = 4.0
"""The usual distance from the middle. viser's half floats and its near plane suit a scene of this size."""
_PART = 200_000
"""Larger messages starve the connection."""
_STANDS = {"as saved": 0, "on its back": 90, "upside down": 180, "on its front": -90}
"""Degrees about x."""


def serve_splats(
    gaussians: Gaussians, upright: Similarity, cameras: Sequence[Camera], host: str, port: int
) -> viser.ViserServer:
    sample = gaussians.means[:: 1 + len(gaussians) // 50_000].double().numpy()
    middle = np.median(sample, 0)
    scale = _RADIUS / (np.median(np.linalg.norm(sample - middle, axis=1)) or float(gaussians.log_scales.max().exp()))
    matrix = np.diag([scale, scale, scale, 1]) @ upright
    matrix[:3, 3] -= matrix[:3, :3] @ middle + matrix[:3, 3]

    server = viser.ViserServer(host, port, label="quark view", verbose=False)
    server.gui.configure_theme(dark_mode=True, show_logo=False)  # Hiding the share button crashes the page.
    server.gui.add_markdown(f"{len(gaussians):,} Gaussians")
    scene = server.scene.add_frame("/scene", show_axes=False)
    turned = server.gui.add_dropdown("Stand it", list(_STANDS), hint="Other programs' files may lie any way")
    turned.on_update(lambda _: setattr(scene, "wxyz", SO3.from_x_radians(math.radians(_STANDS[turned.value])).wxyz))
    for first in range(0, len(gaussians), _PART):
        means, log_scales, quats, logits, sh = moved(_one_colour(gaussians[first : first + _PART], cameras), matrix)
        sizes = log_scales.double().exp().clamp(1e-4, 1e3).numpy()
        axes = Rotation.from_quat(quats.roll(-1, 1).numpy()).as_matrix() * sizes[:, None]
        colours, opacities = (sh[:, 0] * SH_DC + 0.5).clamp(0, 1).numpy(), logits.sigmoid()[:, None].numpy()
        server.scene._add_gaussian_splats(
            f"/scene/{first}", means.numpy(), axes @ axes.swapaxes(1, 2), colours, opacities
        )

    @server.on_client_connect
    def greet(client: viser.ClientHandle) -> None:
        eye, target, fov = _RADIUS * np.array([0, -2.5, 1]), np.zeros(3), math.radians(60)
        if cameras:
            camera = central(cameras)
            eye, fov = (matrix @ camera.pose)[:3, 3], 2 * math.atan(camera.height / 2 / camera.fy)
            target = eye + np.linalg.norm(eye) * upright[:3, :3] @ camera.pose[:3, 2]
        with client.atomic():
            client.camera.position, client.camera.look_at, client.camera.fov = eye, target, fov

    return server


def _one_colour(gaussians: Gaussians, cameras: Sequence[Camera]) -> Gaussians:
    """What the nearest photo saw, if that is known. The mean over all directions takes in those that none saw."""
    if not cameras:
        return gaussians.with_sh_degree(0)
    means, positions = gaussians.means.numpy(), centres(cameras)
    basis = harmonics(means - positions[KDTree(positions).query(means)[1]], gaussians.sh_degree)
    return replace(gaussians, sh=gaussians.sh.new_tensor(basis / SH_DC)[:, None] @ gaussians.sh)
