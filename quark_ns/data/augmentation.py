"""Making many captures of one, so that a few real ones go a long way."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from ns_common.camera import centres
from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.lazy import LazySequence

_MIRROR = np.diag([-1.0, 1.0, 1.0, 1.0])
_SMALLEST_SIDE = 256
_FEWEST_VIEWS = 6


def neighbourhood(capture: Capture, count: int, rng: np.random.Generator) -> Capture:
    """The photos taken nearest to one of them, in place, direction and time."""
    positions = centres(capture.cameras) / capture.extent
    features = np.column_stack(
        [
            positions,
            [camera.pose[:3, 2] for camera in capture.cameras],
            [1e3 * (camera.time or 0) for camera in capture.cameras],
        ]
    )
    return capture.subset(np.argsort(np.linalg.norm(features - rng.choice(features), axis=1))[:count])


def varied(capture: Capture, rng: np.random.Generator) -> Capture:
    """With fewer photos, so wider baselines; smaller, so sharper; in other colours; and perhaps mirrored."""
    count = len(capture.cameras)
    capture = capture.subset(rng.permutation(count)[: max(_FEWEST_VIEWS, round(count * rng.uniform(0.3, 1)))])
    side = min(capture.cameras[0].width, capture.cameras[0].height)
    capture = capture.scaled(min(1.0, _SMALLEST_SIDE / side) ** rng.random())
    order, mirrored = rng.permutation(3) if rng.random() < 0.5 else np.arange(3), rng.random() < 0.5
    curves = (np.arange(256)[:, None] / 255) ** np.exp(rng.normal() * 0.2) * np.exp(rng.normal(size=3) * 0.08)
    exposure = rng.choice([0.0, 0.02, 0.1])
    points = capture.points[rng.random(len(capture.points)) < rng.choice([1, 1, 0.3, 0.1])]
    gains = np.exp(rng.normal(size=len(capture.cameras)) * exposure)

    def changed(view: int) -> Photo:
        photo, table = capture.photos[view], (255 * curves * gains[view]).clip(0, 255).round().astype(np.uint8)
        pixels = photo.pixels.clone()
        pixels[..., :3] = torch.from_numpy(cv2.LUT(np.ascontiguousarray(pixels.numpy()[..., order]), table[None]))
        photo = Photo(pixels, photo.mask)
        return photo.resampled(lambda image: cv2.flip(image, 1)) if mirrored else photo

    cameras = capture.cameras
    if mirrored:
        cameras = [replace(one, pose=_MIRROR @ one.pose @ _MIRROR, cx=one.width - one.cx) for one in cameras]
        points = points * np.array([-1, 1, 1], np.float32)
    return Capture(cameras, LazySequence(len(cameras), changed), points, np.zeros(points.shape, np.uint8))
