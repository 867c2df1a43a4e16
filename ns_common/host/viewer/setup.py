"""Fitting nerfstudio's viewer to these methods: where it opens, how it plays, and how it keeps up on a CPU."""

import math
import time
from threading import Lock, Thread
from typing import Any

import numpy as np
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO, Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl
from viser import ClientHandle

from ns_common.camera import central
from ns_common.capture import Capture
from ns_common.rendering import BLACK

_CPU_FPS = 10
"""The frames a second that the viewer aims for on a CPU, by shrinking the picture while the camera moves. Much of a
frame's cost does not fall with its size, so the stock aim of 30 would shrink it to 30 pixels."""
_PLAYBACK_FPS = 24
"""The instants of a moving scene that are played each second, as in film."""
_SHORTEST_LOOP = 3.0
"""The fewest seconds that playback takes, so that a scene with few instants does not flicker."""
_WARM_UP_SIDE = 64
"""The side, in pixels, of the frame that loads the kernels. It is small because nobody sees it."""


class ViewerSetup(ViewerControl):
    """A hook that nerfstudio's viewer finds among a model's attributes, and calls once it has been built."""

    capture: Capture

    @property
    def is_serving(self) -> bool:
        """Whether a viewer shows the model."""
        return hasattr(self, "viewer")

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        # The first frame loads or compiles the kernels, which a viewer's thread does slowly, under a tracer.
        model: Any = viewer.get_model()
        model.draw(self.capture.cameras[0].resized(_WARM_UP_SIDE, _WARM_UP_SIDE), BLACK)
        viewer.viser_server.on_client_connect(self._set_first_view)
        if viewer.include_time:
            self._playing = viewer.viser_server.gui.add_checkbox("Play", False, order=0, hint="Loops through time")
            Thread(target=self._play, daemon=True).start()

    def _play(self) -> None:
        """Moves the Time slider by the clock, so a slow machine skips instants instead of falling behind."""
        loop = max(_SHORTEST_LOOP, len({camera.time for camera in self.capture.cameras}) / _PLAYBACK_FPS)
        panel, tick, now = self.viewer.control_panel, 1 / _PLAYBACK_FPS, 0.0
        while True:
            time.sleep(tick)
            if self._playing.value and self.viewer.render_statemachines:
                now = ((now if abs(now - panel.time) < 0.01 else panel.time) + tick / loop) % 1  # The user may scrub.
                panel.time = now

    def _set_first_view(self, client: ClientHandle) -> None:
        """Gives a new client the view of the most central photo. The stock view often faces away from the scene."""
        machine = self.viewer.render_statemachines.get(client.client_id)
        if machine and self.viewer.get_model().device.type == "cpu":
            machine.target_fps = _CPU_FPS

        camera = central(self.capture.cameras)
        depths = camera.depths_in_view(self.capture.points)
        distance = np.median(depths[depths > 0]) if depths.any() else self.capture.extent
        eye, forward = camera.centre * VISER_NERFSTUDIO_SCALE_RATIO, camera.pose[:3, 2]
        with client.atomic():
            client.camera.position = eye + 2 * self.viewer.config.camera_frustum_scale * forward  # Past its thumbnail.
            client.camera.look_at = eye + distance * VISER_NERFSTUDIO_SCALE_RATIO * forward
            client.camera.fov = 2 * math.atan(camera.height / 2 / camera.fy)


class FairLock:
    """A lock that goes to a thread that is waiting. Training would retake a plain one before the viewer woke."""

    def __init__(self) -> None:
        self._queue, self._lock = Lock(), Lock()

    def __enter__(self) -> None:
        with self._queue:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
