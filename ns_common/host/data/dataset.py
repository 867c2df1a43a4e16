"""One split of a capture, as the dataset that nerfstudio's commands expect."""

from typing import Any, Literal

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.scene_box import SceneBox
from torch import Tensor

from ns_common.camera import scale_of
from ns_common.errors import reported
from ns_common.host.data.cameras import to_nerfstudio
from ns_common.layouts import LoadedCapture
from ns_common.rendering import Colour


class CaptureDataset(InputDataset):
    """One split of a capture, with undistorted cameras and images, so that every command compares like with like.

    A photo is read when it is first asked for. Photos with alpha are shown on `background`.
    """

    def __init__(
        self, loaded: LoadedCapture, split: Literal["train", "val", "test"], background: Colour, scene_scale: float
    ) -> None:
        self.capture, self._background = loaded.split(split), background
        rigid, scale = _from_original_coordinates(loaded)
        outputs = DataparserOutputs(
            [loaded.files.frames[view].path for view in loaded.arrangement.split[split]],
            to_nerfstudio(self.capture.cameras),
            scene_box=SceneBox(scene_scale * torch.tensor([[-1.0] * 3, [1.0] * 3])),
            metadata={},
            dataparser_transform=torch.tensor(rigid).float(),
            dataparser_scale=scale,
        )
        super().__init__(outputs)

    def get_image_float32(self, image_idx: int) -> Tensor:
        with reported():
            return self.capture.photos[image_idx].over(self._background).permute(1, 2, 0)

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        return {"image_idx": image_idx, "image": self.get_image_float32(image_idx)}


def _from_original_coordinates(loaded: LoadedCapture) -> tuple[np.ndarray, float]:
    """Gives the world transform in the form of dataparser_transforms.json: the [R | t] and the s of s·(R·p + t).

    As in nerfstudio, p is in the coordinates that the capture had before any `applied_transform`.
    """
    listing = loaded.listing
    applied = np.vstack([listing.applied_scale * listing.applied_transform, (0, 0, 0, 1)])
    whole = loaded.world_transform @ np.linalg.inv(listing.axes) @ applied
    scale = scale_of(whole)
    return whole[:3] / scale, scale
