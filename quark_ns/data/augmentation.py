"""Data augmentation of whole captures, which keeps their photos consistent with each other."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from ns_common.camera import centres
from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.lazy import LazySequence

_MIRROR = np.diag([-1.0, 1.0, 1.0, 1.0])
"""It reflects x, in the world and in a camera's frame."""
_MIN_SIDE = 256
"""In pixels. Photos are not shrunk below this, so that a crop still fits."""
_MIN_VIEWS = 6
"""Dropping photos leaves at least this many, so that a target keeps several sources."""


def neighbourhood(capture: Capture, count: int, rng: np.random.Generator) -> Capture:
    """The `count` photos nearest to a random one, in place, direction and time."""
    places = centres(capture.cameras) / capture.extent
    features = np.column_stack(
        [
            places,
            [camera.pose[:3, 2] for camera in capture.cameras],
            [1e3 * (camera.time or 0) for camera in capture.cameras],
        ]
    )
    return capture.subset(np.argsort(np.linalg.norm(features - rng.choice(features), axis=1))[:count])


def augmented(capture: Capture, rng: np.random.Generator) -> Capture:
    """A random variant of the capture.

    It has fewer photos, which widens the baselines, and smaller ones, which are sharper. Its colours and exposures
    are jittered, its sparse points may be thinned, and it is mirrored half of the time.
    """
    count = len(capture.cameras)
    capture = capture.subset(rng.permutation(count)[: max(_MIN_VIEWS, round(count * rng.uniform(0.3, 1)))])
    side = min(capture.cameras[0].width, capture.cameras[0].height)
    capture = capture.scaled(min(1.0, _MIN_SIDE / side) ** rng.random())
    order, mirrored = rng.permutation(3) if rng.random() < 0.5 else np.arange(3), rng.random() < 0.5
    curves = (np.arange(256)[:, None] / 255) ** np.exp(rng.normal() * 0.2) * np.exp(rng.normal(size=3) * 0.08)
    exposure = rng.choice([0.0, 0.02, 0.1])
    points = capture.points[rng.random(len(capture.points)) < rng.choice([1, 1, 0.3, 0.1])]
    gains = np.exp(rng.normal(size=len(capture.cameras)) * exposure)

    def jittered(view: int) -> Photo:
        photo, table = capture.photos[view], (255 * curves * gains[view]).clip(0, 255).round().astype(np.uint8)
        pixels = photo.pixels.clone()
        pixels[..., :3] = torch.from_numpy(cv2.LUT(np.ascontiguousarray(pixels.numpy()[..., order]), table[None]))
        photo = Photo(pixels, photo.mask)
        return photo.resampled(lambda image: cv2.flip(image, 1)) if mirrored else photo

    cameras = capture.cameras
    if mirrored:
        cameras = [replace(one, pose=_MIRROR @ one.pose @ _MIRROR, cx=one.width - one.cx) for one in cameras]
        points = points * np.array([-1, 1, 1], np.float32)
    return Capture(cameras, LazySequence(len(cameras), jittered), points, np.zeros(points.shape, np.uint8))
