"""`quark view`: nerfstudio's viewer on a bare capture."""

import socket
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tyro.conf import Positional

from ns_common.errors import UserError
from ns_common.limits import DEFAULT_SIDE


def view(
    scene: Positional[Path],
    weights: Path | None = None,
    host: str = "127.0.0.1",
    port: int | None = None,
    max_photo_side: int = DEFAULT_SIDE,
) -> None:
    """Opens the viewer on a capture, with no training. Ctrl-C ends it.

    Args:
        scene: The capture's folder.
        weights: A file that `quark export` wrote. By default, the shipped weights.
        host: The address to listen on. 0.0.0.0 lets other machines connect, with no password.
        port: By default 7007, or any free one if that is taken.
        max_photo_side: Photos with a longer side are shrunk to this.
    """
    from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, ViewerConfig
    from nerfstudio.utils import writer
    from nerfstudio.viewer.viewer import Viewer

    from ns_common.host.config import THUMBNAILS
    from quark_cli.scenes import open_scene

    try:  # viser would wait for ever.
        socket.create_server((host, port or 0)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}: {error}") from error
    pipeline = open_scene(scene, weights, max_photo_side)
    # The viewer sizes its frames by timings that it keeps in the writer.
    writer.setup_local_writer(LoggingConfig(local_writer=LocalWriterConfig(enable=False)), max_iter=1)
    config = ViewerConfig(websocket_host=host, websocket_port=port, max_num_display_images=THUMBNAILS)
    with TemporaryDirectory() as scratch, suppress(KeyboardInterrupt):
        viewer = Viewer(config, Path(scratch, "viewer.log"), Path.cwd(), pipeline, train_lock=threading.Lock())
        viewer.init_scene(pipeline.datamanager.train_dataset, "completed")
        viewer.pause_train.visible = viewer.resume_train.visible = False
        print(f"The viewer is at http://{host}:{viewer.viser_server.get_port()}. Ctrl-C ends it.")
        print("The Render tab saves paths in ./camera_paths, for `quark render SCENE --camera-path FILE`.", flush=True)
        threading.Event().wait()
