"""Serving splats for the browser to draw. viser draws each in one colour, whatever the direction."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import viser
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from viser.transforms import SO3

from gs_ns.editing.transform import Similarity, moved, sh_basis
from gs_ns.gaussians import SH_DC, Gaussians
from ns_common.camera import Camera, central, centres

_RADIUS = 4.0
"""The median distance from its centre to which a scene is scaled. It suits viser's half floats and its near plane."""
_GAUSSIANS_PER_MESSAGE = 200_000
"""Larger messages starve the connection."""
_ORIENTATIONS = {"as saved": 0, "on its back": 90, "upside down": 180, "on its front": -90}
"""The rotations about x, in degrees, that the page offers for a file that does not say which way is up."""


def serve_splats(
    gaussians: Gaussians, to_z_up: Similarity, cameras: Sequence[Camera], host: str, port: int
) -> viser.ViserServer:
    """Starts the server. A visitor's view starts at the most central of the `cameras`, if there are any."""
    sample = gaussians.means[:: 1 + len(gaussians) // 50_000].double().numpy()
    centre = np.median(sample, 0)
    scale = _RADIUS / (np.median(np.linalg.norm(sample - centre, axis=1)) or float(gaussians.log_scales.max().exp()))
    matrix = np.diag([scale, scale, scale, 1]) @ to_z_up
    matrix[:3, 3] -= matrix[:3, :3] @ centre + matrix[:3, 3]

    server = viser.ViserServer(host, port, label="quark view", verbose=False)
    server.gui.configure_theme(dark_mode=True, show_logo=False)  # Hiding the share button crashes the page.
    server.gui.add_markdown(f"{len(gaussians):,} Gaussians")
    scene = server.scene.add_frame("/scene", show_axes=False)
    orientation = server.gui.add_dropdown("Stand it", list(_ORIENTATIONS), hint="Other programs' files may lie any way")

    @orientation.on_update
    def rotate(_: viser.GuiEvent) -> None:
        scene.wxyz = SO3.from_x_radians(math.radians(_ORIENTATIONS[orientation.value])).wxyz

    for first in range(0, len(gaussians), _GAUSSIANS_PER_MESSAGE):
        part = _view_independent(gaussians[first : first + _GAUSSIANS_PER_MESSAGE], cameras)
        means, log_scales, quats, logits, sh = moved(part, matrix)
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
            target = eye + np.linalg.norm(eye) * to_z_up[:3, :3] @ camera.pose[:3, 2]
        with client.atomic():
            client.camera.position, client.camera.look_at, client.camera.fov = eye, target, fov

    return server


def _view_independent(gaussians: Gaussians, cameras: Sequence[Camera]) -> Gaussians:
    """Gives each Gaussian the colour that it has from the nearest camera.

    Without cameras it gets its mean over all directions, which is worse: that takes in directions that no photo saw.
    """
    if not cameras:
        return gaussians.with_sh_degree(0)
    means, positions = gaussians.means.numpy(), centres(cameras)
    basis = sh_basis(means - positions[KDTree(positions).query(means)[1]], gaussians.sh_degree)
    return replace(gaussians, sh=gaussians.sh.new_tensor(basis / SH_DC)[:, None] @ gaussians.sh)
