"""`quark view`: a capture, a run or a splat file in the browser."""

import socket
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tyro.conf import Positional

from ns_common.errors import UserError
from ns_common.limits import DEFAULT_SIDE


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
        scene: A capture, a run, or a splat file.
        weights: For a capture, a file that `quark export` wrote. By default, the shipped weights.
        host: The address to listen on. 0.0.0.0 lets other machines connect, with no password.
        port: By default 7007, or any free one if that is taken.
        max_photo_side: A capture's photos with a longer side are shrunk to this.
        data: The capture of a quark-ldm run, if it has moved.
    """
    from gs_ns.training import trained_cameras
    from quark_cli.sources import QuarkScene, SplatRun, open_source

    try:  # viser would wait for ever.
        socket.create_server((host, port or 0)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}: {error}") from error
    source = open_source(scene, data, weights, max_photo_side)
    with TemporaryDirectory() as scratch, suppress(KeyboardInterrupt):
        if isinstance(source, QuarkScene):
            server = _serve_quark(source.pipeline, host, port, Path(scratch))
        else:
            splats, upright, _ = source.splats()
            from quark_cli.splat_viewer import serve_splats

            cameras = trained_cameras(source.state) if isinstance(source, SplatRun) else []
            server = serve_splats(splats.gaussians, upright, cameras, host, port or 7007)
        print(f"The viewer is at http://{host}:{server.get_port()}. Ctrl-C ends it.", flush=True)
        threading.Event().wait()


def _serve_quark(pipeline: Any, host: str, port: int | None, scratch: Path) -> Any:
    from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, ViewerConfig
    from nerfstudio.utils import writer
    from nerfstudio.viewer.viewer import Viewer

    from ns_common.host.config import THUMBNAILS

    # The viewer sizes its frames by timings that it keeps in the writer.
    writer.setup_local_writer(LoggingConfig(local_writer=LocalWriterConfig(enable=False)), max_iter=1)
    config = ViewerConfig(websocket_host=host, websocket_port=port, max_num_display_images=THUMBNAILS)
    viewer = Viewer(config, scratch / "viewer.log", Path.cwd(), pipeline, train_lock=threading.Lock())
    viewer.init_scene(pipeline.datamanager.train_dataset, "completed")
    viewer.pause_train.visible = viewer.resume_train.visible = False
    print("The Render tab saves paths in ./camera_paths, for `quark render SCENE --camera-path FILE`.")
    return viewer.viser_server
