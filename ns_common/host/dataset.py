"""One split of a dataparser's outputs, as a Capture and as the dataset that nerfstudio's commands expect."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from torch import Tensor

from ns_common.capture import Capture
from ns_common.errors import UserError, reported
from ns_common.host.cameras import from_nerfstudio, lenses_of, to_nerfstudio
from ns_common.host.parsing import GREY
from ns_common.photo import Photo, read_photo
from ns_common.rendering import Colour

_NAMED_FILES = 5


class _Photos(Sequence[Photo]):
    """Each is read when first asked for, so a command that needs no photos reads none."""

    def __init__(self, count: int, read: Callable[[int], Photo]) -> None:
        self._indices, self._read = range(count), cache(read)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        return self._read(self._indices[index])


class CaptureDataset(InputDataset):
    """Its cameras and images are the undistorted ones, so every command compares like with like."""

    def __init__(self, outputs: DataparserOutputs, scale: float, max_side: int, background: Colour) -> None:
        outputs = _without_missing_files(outputs)
        super().__init__(outputs)
        self._background = background
        taken, lenses = from_nerfstudio(outputs.cameras), lenses_of(outputs.cameras)
        for camera, path in zip(taken, outputs.image_filenames, strict=True):
            if not np.isfinite(camera.pose).all() or abs(np.linalg.det(camera.pose)) < 1e-12:
                raise UserError(f"The pose of {path} is singular, or some pose in the capture is not finite.")
            if not (
                np.isfinite(camera.intrinsics).all() and min(camera.fx, camera.fy, camera.width, camera.height) > 0
            ):
                raise UserError(f"The camera of {path} has no usable focal length, principal point or size.")
        scaled = [camera.scaled(min(scale, max_side / max(camera.width, camera.height))) for camera in taken]
        cameras = [lens.pinhole(camera) for lens, camera in zip(lenses, scaled, strict=True)]

        def read(index: int) -> Photo:
            mask = outputs.mask_filenames[index] if outputs.mask_filenames else None
            photo = read_photo(outputs.image_filenames[index], (taken[index].width, taken[index].height), mask)
            return lenses[index].undistort(photo.resized(scaled[index].width, scaled[index].height), scaled[index])

        self.capture = Capture(
            cameras, _Photos(len(cameras), read), *_points(outputs), [path.name for path in outputs.image_filenames]
        )
        self.cameras = to_nerfstudio(cameras)

    def read_all(self) -> None:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(self.capture.photos.__getitem__, range(len(self))))

    def get_image_float32(self, image_idx: int) -> Tensor:
        with reported():
            return self.capture.photos[image_idx].over(self._background).permute(1, 2, 0)

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        return {"image_idx": image_idx, "image": self.get_image_float32(image_idx)}


def _without_missing_files(outputs: DataparserOutputs) -> DataparserOutputs:
    paths = outputs.image_filenames
    present = [index for index, path in enumerate(paths) if path.is_file()]
    missing = [str(path) for path in paths if not path.is_file()]
    names = ", ".join(missing[:_NAMED_FILES]) + (", ..." if len(missing) > _NAMED_FILES else "")
    if not present:
        cause = f"the files are missing: {names}" if missing else "a capture needs one to train on and one to hold out."
        raise UserError(f"There is no usable photo for training or for evaluation; {cause}")
    if not missing:
        return outputs
    print(f"Leaving out {len(missing)} of {len(paths)} photos, whose files are missing: {names}")
    return replace(
        outputs,
        image_filenames=[paths[index] for index in present],
        mask_filenames=outputs.mask_filenames and [outputs.mask_filenames[index] for index in present],
        cameras=outputs.cameras[torch.tensor(present)],
    )


def _points(outputs: DataparserOutputs) -> tuple[np.ndarray, np.ndarray]:
    points = outputs.metadata.get("points3D_xyz", torch.zeros(0, 3)).reshape(-1, 3).float().numpy()
    colours = outputs.metadata.get("points3D_rgb", torch.zeros(0, 3)).byte().numpy()
    if len(colours) != len(points):
        colours = np.full(points.shape, GREY, np.uint8)
    finite = np.isfinite(points).all(1)
    return points[finite], colours[finite]
