"""Reading frames' photos and depth images on demand, shrunk and undistorted."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ns_common.capture.depth import read_depth
from ns_common.capture.photo import Photo
from ns_common.capture.photo_cache import PhotoCache
from ns_common.capture.photo_files import check_photo, read_photo
from ns_common.layouts.options import LoadOptions
from ns_common.layouts.readers.listing import Frame
from ns_common.lazy import LazySequence
from ns_common.native.threads import ThreadPool


class FrameFiles:
    """The files of frames whose cameras have the size of their stored photos.

    `cameras` are the pinhole cameras that `photos` and `depths` belong to. `world_scale` is the length in the world
    of the unit of the capture's poses.
    """

    def __init__(self, frames: Sequence[Frame], options: LoadOptions, world_scale: float, cache: PhotoCache) -> None:
        self.frames, self._options, self._world_scale, self._cache = frames, options, world_scale, cache
        self._shrunk = [
            camera.scaled(min(options.photo_scale, options.max_photo_side / max(camera.width, camera.height)))
            for camera in (frame.camera for frame in frames)
        ]
        self.cameras = [frame.lens.pinhole(camera) for frame, camera in zip(frames, self._shrunk, strict=True)]
        self.photos = LazySequence(len(frames), self._cached_photo)
        self.depths = LazySequence(len(frames) if any(frame.depth for frame in frames) else 0, self._depth)

    def check(self) -> None:
        """Reads every photo if they all fit in memory, and otherwise only sees that each file is whole."""
        fit = sum(3 * camera.width * camera.height for camera in self.cameras) < self._cache.budget
        if not fit:
            self._cache.will_fill()
        for _ in ThreadPool().map(self._cached_photo if fit else self._check_files, range(len(self.frames))):
            pass

    def _check_files(self, index: int) -> None:
        for path in filter(None, (self.frames[index].path, self.frames[index].mask)):
            check_photo(path)

    def _cached_photo(self, index: int) -> Photo:
        frame = self.frames[index]
        return self._cache.get((frame.path, frame.mask, frame.lens, self._shrunk[index].fx), lambda: self._photo(index))

    def _photo(self, index: int) -> Photo:
        frame, shrunk = self.frames[index], self._shrunk[index]
        stored, wanted = ((camera.width, camera.height) for camera in (frame.camera, shrunk))
        photo = read_photo(frame.path, stored, frame.mask, wanted, self._options.convert_profiles)
        return frame.lens.undistort(photo, shrunk)

    def _depth(self, index: int) -> Tensor | None:
        frame = self.frames[index]
        if frame.depth is None:
            return None
        values = frame.lens.undistort_depth(read_depth(frame.depth, frame.camera), self._shrunk[index])
        return torch.from_numpy(values) * (self._options.depth_unit * self._world_scale)
