"""`quark view`: a capture, a run or a splat file in the browser."""

import socket
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from tyro.conf import Positional

from ns_common.errors import UserError
from ns_common.limits import DEFAULT_SIDE
from quark_cli.interrupts import expect_ctrl_c

_DEFAULT_PORT = 7007
"""The port that nerfstudio's viewer uses too."""


def view(
    scene: Positional[Path],
    weights: Path | None = None,
    host: str = "127.0.0.1",
    port: int | None = None,
    max_photo_side: int = DEFAULT_SIDE,
    data: Path | None = None,
) -> None:
    """Opens the viewer. Quark draws a capture, with no training, and the browser draws splats. Ctrl-C ends it.

    Args:
        scene: The capture, run or splat file to show.
        weights: The weights that draw a capture, as `quark export` wrote them. By default, the shipped ones are used.
        host: The address to listen on. 0.0.0.0 lets other machines connect, with no password.
        port: The port to listen on. By default it is 7007, or a free one if that is taken.
        max_photo_side: A capture's photos with a longer side are shrunk to this many pixels.
        data: The capture of a quark-ldm run, if it has moved.
    """
    from gs_ns.training.state import trained_cameras
    from ns_common.host.viewer.offline import serve_offline_pages
    from quark_cli.sources import QuarkScene, SplatRun, open_source

    try:  # viser would wait for ever on an address that it cannot bind.
        socket.create_server((host, port or 0)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}: {error}") from error
    source = open_source(scene, data, weights, max_photo_side)
    serve_offline_pages()
    with TemporaryDirectory() as scratch:
        if isinstance(source, QuarkScene):
            from quark_cli.view.quark_viewer import serve_quark

            server = serve_quark(source.pipeline, host, port, Path(scratch))
        else:
            splats, upright, _ = source.splats()
            from quark_cli.view.splat_viewer import serve_splats

            cameras = trained_cameras(source.state) if isinstance(source, SplatRun) else []
            server = serve_splats(splats.gaussians, upright, cameras, host, port or _DEFAULT_PORT)
        expect_ctrl_c()
        print(f"The viewer is at http://{host}:{server.get_port()}. Ctrl-C ends it.", flush=True)
        threading.Event().wait()
