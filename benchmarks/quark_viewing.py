"""`quark render` and `quark view` as users call them: a frame's time and memory, start-up, and the rate in motion."""

import re
import subprocess
import tempfile
import time
from io import BytesIO
from pathlib import Path
from statistics import median
from threading import Thread
from typing import Any

import msgspec
import numpy as np
import tyro
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from PIL import Image
from scipy.spatial.transform import Rotation
from websockets.sync.client import ClientConnection, connect

from benchmarks.figures import report
from benchmarks.harness import read_split, run
from ns_common.camera import Camera
from ns_common.paths import tour
from quark_cli import commands

_FRAMES = 40
_SECONDS, _MOVES_A_SECOND = 12, 30


def main(data: Path) -> None:
    """
    Args:
        data: A capture. The target for a frame is for photos of 800×600.
    """
    with tempfile.TemporaryDirectory() as scratch:
        finished = run("quark", "render", data, "--output", Path(scratch, "frames"), "--frames", _FRAMES)
        times = sorted(path.stat().st_mtime for path in Path(scratch, "frames").iterdir())
    report("a frame, with its PNG", (times[-1] - times[0]) / (_FRAMES - 1), "s", at_most=0.5)
    report("peak memory", finished.peak_gb, "GB", at_most=3)
    first, fps, widths = _view(data, tour(read_split(data)[0].cameras[:8], _SECONDS * _MOVES_A_SECOND))
    report("launch to the first picture", first, "s", at_most=30)
    report("while the camera moves", fps, "fps", at_least=8)
    report("the median picture's width", median(widths), "pixels")


def first_picture(source: Path) -> float:
    """The seconds from launch, for a capture or for a run's config.yml."""
    return _view(source, [Camera(np.eye(4), 400, 400, 256, 192, 512, 384)])[0]


def _view(source: Path, path: list[Camera]) -> tuple[float, float, list[int]]:
    """It speaks the viewer's protocol itself, since a browser with no GPU would take the server's cores."""
    pictures: list[tuple[float, tuple[int, int]]] = []

    def listen(socket: ClientConnection) -> None:
        for packet in socket:
            message: dict[str, Any]
            for message in msgspec.msgpack.decode(packet):  # type: ignore[arg-type]
                if message["type"] == "BackgroundImageMessage":
                    pictures.append((time.perf_counter(), Image.open(BytesIO(message["rgb_bytes"])).size))

    launch = time.perf_counter()
    program, option = ("ns-viewer", "--load-config") if source.suffix == ".yml" else ("quark", "view")
    with commands.start(program, option, source, stdout=subprocess.PIPE) as process:
        try:
            address = next(
                found[1] for line in process.stdout or () if (found := re.search(r"http(://[\d.]+:\d+)", line))
            )
            with connect(f"ws{address}", max_size=None) as socket:
                Thread(target=listen, args=[socket], daemon=True).start()
                while not pictures:
                    _move(socket, path[0])
                start = time.perf_counter()
                for camera in path:
                    _move(socket, camera)
                end = time.perf_counter()
        finally:
            process.kill()
    widths = [size[0] for when, size in pictures if start < when < end]
    return pictures[0][0] - launch, len(widths) / (end - start), widths


def _move(socket: ClientConnection, camera: Camera) -> None:
    eye = camera.centre * VISER_NERFSTUDIO_SCALE_RATIO
    pose = {
        "wxyz": np.roll(Rotation.from_matrix(camera.pose[:3, :3]).as_quat(), 1),
        "position": eye,
        "look_at": eye + camera.pose[:3, 2],
        "up_direction": -camera.pose[:3, 1],
    }
    lens = {"fov": float(2 * np.arctan(camera.height / 2 / camera.fy)), "aspect": camera.width / camera.height}
    socket.send(
        msgspec.msgpack.encode({"type": "ViewerCameraMessage", **{k: v.tolist() for k, v in pose.items()}, **lens})
    )
    time.sleep(1 / _MOVES_A_SECOND)


if __name__ == "__main__":
    tyro.cli(main)
