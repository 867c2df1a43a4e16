"""Serving nerfstudio's viewer, in which Quark draws, with no trainer and no run folder."""

import threading
from pathlib import Path
from typing import Any

from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, ViewerConfig
from nerfstudio.utils import writer
from nerfstudio.viewer.viewer import Viewer
from viser import ViserServer

from ns_common.host.config import THUMBNAILS


def serve_quark(pipeline: Any, host: str, port: int | None, scratch: Path) -> ViserServer:
    """Starts the viewer on a pipeline that is open. The viewer's log goes in the folder `scratch`."""
    # The viewer sizes its frames by timings that it keeps in the writer.
    writer.setup_local_writer(LoggingConfig(local_writer=LocalWriterConfig(enable=False)), max_iter=1)
    config = ViewerConfig(websocket_host=host, websocket_port=port, max_num_display_images=THUMBNAILS)
    viewer = Viewer(config, scratch / "viewer.log", Path.cwd(), pipeline, train_lock=threading.Lock())
    viewer.init_scene(pipeline.datamanager.train_dataset, "completed")
    viewer.pause_train.visible = viewer.resume_train.visible = False
    print("The Render tab saves paths in ./camera_paths, for `quark render SCENE --camera-path FILE`.")
    return viewer.viser_server
