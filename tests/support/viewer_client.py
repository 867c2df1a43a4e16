"""A client that speaks the viewer's protocol itself, since a browser with no GPU would take the server's cores."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from subprocess import Popen
from threading import Thread
from typing import Any

import msgspec
import numpy as np
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from PIL import Image
from scipy.spatial.transform import Rotation
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection, connect

from ns_common.camera import Camera

MOVES_A_SECOND = 30
"""How often the client sends its camera, which is about as often as a browser does."""


class Client:
    """A connection to a viewer, which moves a camera and records the pictures that come back."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self.pictures: list[tuple[float, int]] = []
        """The time at which each picture came, and its width."""
        Thread(target=self._listen, daemon=True).start()

    def move(self, camera: Camera) -> None:
        """Sends a camera, and waits until the next move is due."""
        eye = camera.centre * VISER_NERFSTUDIO_SCALE_RATIO
        pose = {
            "wxyz": np.roll(Rotation.from_matrix(camera.pose[:3, :3]).as_quat(), 1),
            "position": eye,
            "look_at": eye + camera.pose[:3, 2],
            "up_direction": -camera.pose[:3, 1],
        }
        lens = {"fov": float(2 * np.arctan(camera.height / 2 / camera.fy)), "aspect": camera.width / camera.height}
        lists = {name: value.tolist() for name, value in pose.items()}
        self._socket.send(msgspec.msgpack.encode({"type": "ViewerCameraMessage", **lists, **lens}))
        time.sleep(1 / MOVES_A_SECOND)

    def _listen(self) -> None:
        message: dict[str, Any]
        with suppress(ConnectionClosed):
            for packet in self._socket:
                for message in msgspec.msgpack.decode(packet):  # type: ignore[arg-type]
                    if message["type"] == "BackgroundImageMessage":
                        self.pictures.append((time.perf_counter(), Image.open(BytesIO(message["rgb_bytes"])).width))


def address_of(process: Popen[str]) -> str:
    """Returns the address that a viewer prints, and reads its output from then on, so that the pipe never fills."""
    lines = process.stdout or ()
    address = next(found[1] for line in lines if (found := re.search(r"http(://[\d.]+:\d+)", line)))
    Thread(target=list, args=[lines], daemon=True).start()
    return f"ws{address}"


@contextmanager
def connected(address: str) -> Iterator[Client]:
    with connect(address, max_size=None) as socket:
        yield Client(socket)
