"""Endless captures of random scenes, with true depth and with the imperfections of real photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from scipy.spatial.transform import Rotation

from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.procedural.pictures import SIDE, stack_pictures
from ns_common.procedural.tracer import trace
from ns_common.procedural.worlds import SKY_DISTANCE, log_uniform, random_rig, random_world

Depth = Float[np.ndarray, "height width"]
Pixels = UInt8[np.ndarray, "height width 3"]

_STRAY_POINTS = 0.01
"""This share of the sparse points is far from any surface, as SfM's false matches are."""


@dataclass(frozen=True)
class _Sensor:
    """The imperfections that all the photos of one capture share."""

    brightness: float
    """Every photo is multiplied by this."""
    exposure_spread: float
    """This is the standard deviation of the logarithm of each photo's own gain."""
    vignette: float
    """The corners lose this share of their brightness."""
    noise: float
    """This is the standard deviation of the noise, in levels of 255."""
    softness: float
    """So much of a blurred copy is mixed in. A negative share sharpens, as cameras do."""


def random_capture(
    rng: np.random.Generator, textures: Sequence[Photo], views: int, width: int, height: int
) -> tuple[Capture, list[Depth]]:
    """Photographs a new scene, textured with parts of `textures`, and gives the z-depth of each photo too."""
    pictures = stack_pictures([_random_crop(photo, rng) for photo in textures])
    cameras = random_rig(rng, views, width, height)
    solids = random_world(rng, cameras, len(pictures))
    traced = [trace(solids, camera, pictures, shadows=False) for camera in cameras]

    count = int(log_uniform(rng, 300, 20_000)) // views
    points = np.concatenate(
        [_sparse_points(camera, *view, count, rng) for camera, view in zip(cameras, traced, strict=True)]
    )
    exposure = log_uniform(rng, 0.05, 0.2) if rng.random() < 0.25 else log_uniform(rng, 0.003, 0.04)
    brightness = rng.uniform(0.35, 0.55) * 255 / max(1.0, traced[views // 2][0].mean())
    sensor = _Sensor(
        brightness=brightness**0.7,
        exposure_spread=exposure,
        vignette=rng.uniform(0, 0.25) ** 2 * 4,
        noise=log_uniform(rng, 0.3, 2.5),
        softness=rng.uniform(-0.7, 0.5),
    )
    photos = [_degraded(pixels, sensor, rng) for pixels, _ in traced]
    pose_error = log_uniform(rng, 0.03, 0.4) / cameras[0].fx
    cameras = [_rotated(camera, rng.normal(size=3) * pose_error) for camera in cameras]
    colours = np.zeros(points.shape, np.uint8)
    return Capture(cameras, photos, points.astype(np.float32), colours), [depth for _, depth in traced]


def _random_crop(photo: Photo, rng: np.random.Generator) -> Pixels:
    """Cuts a square from a photo, rotates it by quarter turns, and sometimes shuffles its channels."""
    pixels = photo.pixels.numpy(force=True)
    side = max(1, int(min(*pixels.shape[:2], SIDE * rng.uniform(1, 2.2))))
    top, left = (rng.integers(size - side + 1) for size in pixels.shape[:2])
    order = rng.permutation(3) if rng.random() < 0.4 else np.arange(3)
    return np.ascontiguousarray(np.rot90(pixels[top : top + side, left : left + side, order], int(rng.integers(4))))


def _sparse_points(camera: Camera, pixels: Pixels, depth: Depth, count: int, rng: np.random.Generator) -> np.ndarray:
    """Samples points as SfM finds them: at corners, never in the sky, a little off, and a few wrong."""
    corners = cv2.cornerMinEigenVal(np.ascontiguousarray(pixels[..., 1]), 5).clip(0, 0.01).ravel().astype(np.float64)
    weights = np.cumsum(corners * (depth.ravel() < SKY_DISTANCE / 3) + 1e-12)
    y, x = np.unravel_index(np.searchsorted(weights, rng.random(count) * weights[-1]), depth.shape)
    error = np.where(rng.random(count) < _STRAY_POINTS, 0.2, log_uniform(rng, 0.001, 0.006))
    distances = np.minimum(depth[y, x], SKY_DISTANCE) * np.exp(rng.normal(size=count) * error)
    return camera.centre + distances[:, None] * camera.rays(np.stack([x, y], 1) + 0.5)


def _degraded(pixels: Pixels, sensor: _Sensor, rng: np.random.Generator) -> Photo:
    """Gives a traced image a real photo's blur, exposure, white balance, vignette and noise."""
    image = pixels.astype(np.float32)
    shaken = rng.random() < 0.08
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 1.8) if shaken else 0.8)
    image += np.float32(1 if shaken else sensor.softness + 0.1 * rng.normal()) * (blurred - image)
    y, x = (np.linspace(-1, 1, size, dtype=np.float32) ** 2 for size in pixels.shape[:2])
    gains = sensor.brightness * np.exp(sensor.exposure_spread * (rng.normal() + 0.2 * rng.normal(size=3)))
    image *= (1 - np.float32(sensor.vignette / 2) * (y[:, None] + x))[..., None] * gains.astype(np.float32)
    image += np.float32(sensor.noise) * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
    return Photo(torch.from_numpy(image.clip(0, 255).round().astype(np.uint8)))


def _rotated(camera: Camera, rotation: np.ndarray) -> Camera:
    pose = camera.pose.copy()
    pose[:3, :3] = Rotation.from_rotvec(rotation).as_matrix() @ pose[:3, :3]
    return replace(camera, pose=pose)
