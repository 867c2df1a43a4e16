"""Scores an exported PLY with none of the product's code, by the conventions of the 3DGS authors' viewer.

It reads the capture itself, takes projection and SH from gsplat's PyTorch reference, and blends in scalar
float64 loops. Alpha is capped at 0.99, and the near plane is 0.2 in the capture's own units.
"""

import json
from pathlib import Path

import cv2
import numba
import numpy as np
import torch
from gsplat.cuda import _torch_impl as reference
from PIL import Image
from plyfile import PlyData


def score_ply(ply: Path, dataparser_transforms: Path, data: Path) -> float:
    """The mean PSNR over every 8th photo."""
    vertices = PlyData.read(ply)["vertex"].data

    def columns(*prefixes: str) -> torch.Tensor:
        names = [name for name in vertices.dtype.names if name.startswith(prefixes)]
        return torch.tensor(np.stack([vertices[name] for name in names], 1))

    means, opacities = columns("x", "y", "z"), columns("opacity")[:, 0].sigmoid()
    covariances, _ = reference._quat_scale_to_covar_preci(columns("rot_"), columns("scale_").exp(), compute_preci=False)
    sh = torch.cat([columns("f_dc_")[:, None], columns("f_rest_").view(len(means), 3, -1).mT], 1)

    frame, meta = json.loads(dataparser_transforms.read_text()), json.loads((data / "transforms.json").read_text())
    scores = []
    for entry in sorted(meta["frames"], key=lambda entry: entry["file_path"])[::8]:
        photo, matrix = _undistorted(data, meta | entry)
        pose = np.vstack([frame["transform"], (0, 0, 0, 1)]) @ entry["transform_matrix"] @ np.diag([1, -1, -1, 1])
        pose[:3, 3] *= frame["scale"]
        view, intrinsics = (torch.tensor(array).float()[None] for array in (np.linalg.inv(pose), matrix))
        radii, centres, depths, conics, _ = reference._fully_fused_projection(
            means, covariances, view, intrinsics, photo.shape[1], photo.shape[0], near_plane=0.2 * frame["scale"]
        )
        order = depths[0].argsort()
        order = order[radii[0, order] > 0]
        colours = reference._spherical_harmonics(3, means[order] - torch.tensor(pose[:3, 3]).float(), sh[order])
        splats = centres[0, order], radii[0, order], conics[0, order], opacities[order], (colours + 0.5).clamp(min=0)
        image = np.zeros(photo.shape)
        _blend(image, *(part.double().numpy() for part in splats))
        scores.append(-10 * np.log10(np.square(image.clip(0, 1) - photo / 255).mean()))
    return float(np.mean(scores))


def _undistorted(data: Path, lens: dict) -> tuple[np.ndarray, np.ndarray]:
    photo = np.array(Image.open(data / lens["file_path"]).convert("RGB"))
    matrix = np.array([[lens["fl_x"], 0, lens["cx"] - 0.5], [0, lens["fl_y"], lens["cy"] - 0.5], [0, 0, 1]])
    distortion = np.array([lens.get(name, 0.0) for name in ("k1", "k2", "p1", "p2", "k3")])
    if distortion.any():
        taken, matrix = matrix, cv2.getOptimalNewCameraMatrix(matrix, distortion, photo.shape[1::-1], 0)[0]
        photo = cv2.undistort(photo, taken, distortion, None, matrix)
    matrix[:2, 2] += 0.5
    return photo, matrix


@numba.njit
def _blend(
    image: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
    conics: np.ndarray,
    opacities: np.ndarray,
    colours: np.ndarray,
) -> None:
    clear = np.ones(image.shape[:2])
    for i in range(len(radii)):
        (x, y), (a, b, c), reach = centres[i], conics[i], radii[i] + 1
        for row in range(max(0, int(y - reach)), min(image.shape[0], int(y + reach) + 1)):
            for column in range(max(0, int(x - reach)), min(image.shape[1], int(x + reach) + 1)):
                dx, dy = column + 0.5 - x, row + 0.5 - y
                power = -0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy
                if power < -6 or clear[row, column] < 1e-4:
                    continue
                alpha = min(0.99, opacities[i] * np.exp(power))
                if alpha >= 1 / 255:
                    for channel in range(3):
                        image[row, column, channel] += alpha * clear[row, column] * colours[i, channel]
                    clear[row, column] *= 1 - alpha
