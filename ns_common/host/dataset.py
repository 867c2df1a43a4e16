"""One split of a dataparser's outputs, as a Capture and as the dataset that nerfstudio's commands expect."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from torch import Tensor

from ns_common.capture import Capture
from ns_common.capture.depth import read_depth
from ns_common.capture.photo import Photo, check_photo, read_photo
from ns_common.capture.photo_cache import PhotoCache
from ns_common.errors import reported
from ns_common.host.cameras import check_camera, from_nerfstudio, to_nerfstudio
from ns_common.layouts.readers.listing import GREY
from ns_common.lazy import LazySequence
from ns_common.rendering import Colour


class CaptureDataset(InputDataset):
    """Its cameras and images are the undistorted ones, so every command compares like with like.

    A photo is read when first asked for, so a command that needs no photos reads none.
    """

    def __init__(
        self, outputs: DataparserOutputs, scale: float, max_side: int, background: Colour, cache: PhotoCache
    ) -> None:
        super().__init__(outputs)
        self._background, self._cache, self.lenses = background, cache, outputs.metadata["lenses"]
        taken, paths, lenses = from_nerfstudio(outputs.cameras), outputs.image_filenames, self.lenses
        masks: list[Path | None] = [*(outputs.mask_filenames or ())] or [None] * len(paths)
        self._masks = masks
        for camera, lens, path in zip(taken, lenses, paths, strict=True):
            check_camera(camera, lens, path)
        scale *= outputs.metadata.get("shrink", 1)
        scaled = [camera.scaled(min(scale, max_side / max(camera.width, camera.height))) for camera in taken]
        cameras = [lens.pinhole(camera) for lens, camera in zip(lenses, scaled, strict=True)]

        def read(index: int) -> Photo:
            size, wanted = ((camera.width, camera.height) for camera in (taken[index], scaled[index]))
            return lenses[index].undistort(read_photo(paths[index], size, masks[index], wanted), scaled[index])

        def cached(index: int) -> Photo:
            return cache.get((paths[index], masks[index], lenses[index], scaled[index].fx), lambda: read(index))

        depths = outputs.metadata.get("depth_filenames") or ()

        def depth(index: int) -> Tensor | None:
            if depths[index] is None:
                return None
            values = lenses[index].undistort_depth(read_depth(depths[index], taken[index]), scaled[index])
            return torch.from_numpy(values) * (outputs.metadata["depth_unit_scale_factor"] * outputs.dataparser_scale)

        self.capture = Capture(
            cameras,
            LazySequence(len(paths), cached),
            *_points(outputs),
            [path.name for path in paths],
            LazySequence(len(depths), depth),
            _placement(outputs),
        )
        self.cameras, self.stored_size = to_nerfstudio(cameras), (taken[0].width, taken[0].height)

    def check_photos(self) -> None:
        """Reads them all if they fit in memory, and otherwise only sees that each is whole."""
        needed = sum(3 * camera.width * camera.height for camera in self.capture.cameras)
        if not (fit := needed < self._cache.budget):
            self._cache.will_fill()

        def check(index: int) -> None:
            if fit:
                self.capture.photos[index]
                return
            for path in filter(None, (self.image_filenames[index], self._masks[index])):
                check_photo(path)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(check, range(len(self))))

    def get_image_float32(self, image_idx: int) -> Tensor:
        with reported():
            return self.capture.photos[image_idx].over(self._background).permute(1, 2, 0)

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        return {"image_idx": image_idx, "image": self.get_image_float32(image_idx)}


def _placement(outputs: DataparserOutputs) -> np.ndarray:
    rounded = np.vstack([outputs.dataparser_scale * outputs.dataparser_transform.double().numpy()[:3], (0, 0, 0, 1)])
    return outputs.metadata.get("placement", rounded)


def _points(outputs: DataparserOutputs) -> tuple[np.ndarray, np.ndarray]:
    points = outputs.metadata.get("points3D_xyz", torch.zeros(0, 3)).reshape(-1, 3).float().numpy()
    colours = outputs.metadata.get("points3D_rgb", torch.zeros(0, 3)).byte().numpy()
    if len(colours) != len(points):
        colours = np.full(points.shape, GREY, np.uint8)
    finite = np.isfinite(points).all(1)
    if not finite.all():
        print(f"Leaving out {(~finite).sum():,} of {len(points):,} points, which are not finite.")
    return points[finite], colours[finite]
