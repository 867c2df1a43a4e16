"""Reading frames' photos and depth images on demand, shrunk and undistorted."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ns_common.capture.depth import read_depth
from ns_common.capture.lens import Undistortion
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
        self._undistortions = [self._undistortion(frame) for frame in frames]
        self.cameras = [undistortion.pinhole for undistortion in self._undistortions]
        self.photos = LazySequence(len(frames), self._cached_photo)
        self.depths = LazySequence(len(frames) if any(frame.depth for frame in frames) else 0, self._depth)

    def check(self) -> None:
        """Reads every photo if they all fit in memory, and otherwise only sees that each file is whole."""
        fit = sum(3 * camera.width * camera.height for camera in self.cameras) < self._cache.budget
        if not fit:
            self._cache.will_fill()
        for _ in ThreadPool().map(self._cached_photo if fit else self._check_files, range(len(self.frames))):
            pass

    def _undistortion(self, frame: Frame) -> Undistortion:
        """Plans a frame's undistortion at the wanted size. A photo is shrunk first, since that costs less."""
        camera, options = frame.camera, self._options
        shrunk = camera.scaled(min(options.photo_scale, options.max_photo_side / max(camera.width, camera.height)))
        return Undistortion(frame.lens, shrunk, options.crop_fisheyes)

    def _check_files(self, index: int) -> None:
        for path in filter(None, (self.frames[index].path, self.frames[index].mask)):
            check_photo(path)

    def _cached_photo(self, index: int) -> Photo:
        frame, options = self.frames[index], self._options
        reading = self._undistortions[index].camera.fx, options.convert_profiles, options.crop_fisheyes
        return self._cache.get((frame.path, frame.mask, frame.lens, reading), lambda: self._photo(index))

    def _photo(self, index: int) -> Photo:
        frame, undistortion = self.frames[index], self._undistortions[index]
        stored, wanted = ((camera.width, camera.height) for camera in (frame.camera, undistortion.camera))
        return undistortion.photo(read_photo(frame.path, stored, frame.mask, wanted, self._options.convert_profiles))

    def _depth(self, index: int) -> Tensor | None:
        frame = self.frames[index]
        if frame.depth is None:
            return None
        values = self._undistortions[index].depth(read_depth(frame.depth, frame.camera))
        return torch.from_numpy(values) * (self._options.depth_unit * self._world_scale)
