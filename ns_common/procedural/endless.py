"""Endless captures of random scenes, with true depth and with the faults of real photos."""

from collections.abc import Sequence
from dataclasses import replace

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


def random_capture(
    rng: np.random.Generator, textures: Sequence[Photo], views: int, width: int, height: int
) -> tuple[Capture, list[Depth]]:
    """A new scene, papered with parts of `textures`, and the z-depth of each of its photos."""
    pictures = stack_pictures([_swatch(photo, rng) for photo in textures])
    cameras = random_rig(rng, views, width, height)
    solids = random_world(rng, cameras, len(pictures))
    traced = [trace(solids, camera, pictures, shadows=False) for camera in cameras]

    count = int(log_uniform(rng, 300, 20_000)) // views
    points = np.concatenate(
        [_features(camera, *view, count, rng) for camera, view in zip(cameras, traced, strict=True)]
    )
    exposure = log_uniform(rng, 0.05, 0.2) if rng.random() < 0.25 else log_uniform(rng, 0.003, 0.04)
    brightness = rng.uniform(0.35, 0.55) * 255 / max(1.0, traced[views // 2][0].mean())
    faults = (
        brightness**0.7,
        exposure,
        rng.uniform(0, 0.25) ** 2 * 4,
        log_uniform(rng, 0.3, 2.5),
        rng.uniform(-0.7, 0.5),
    )
    photos = [_developed(pixels, rng, *faults) for pixels, _ in traced]
    shake = log_uniform(rng, 0.03, 0.4) / cameras[0].fx
    cameras = [_turned(camera, rng.normal(size=3) * shake) for camera in cameras]
    colours = np.zeros(points.shape, np.uint8)
    return Capture(cameras, photos, points.astype(np.float32), colours), [depth for _, depth in traced]


def _swatch(photo: Photo, rng: np.random.Generator) -> Pixels:
    pixels = photo.pixels.numpy(force=True)
    side = max(1, int(min(*pixels.shape[:2], SIDE * rng.uniform(1, 2.2))))
    top, left = (rng.integers(size - side + 1) for size in pixels.shape[:2])
    order = rng.permutation(3) if rng.random() < 0.4 else np.arange(3)
    return np.ascontiguousarray(np.rot90(pixels[top : top + side, left : left + side, order], int(rng.integers(4))))


def _features(camera: Camera, pixels: Pixels, depth: Depth, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points as SfM finds them: at corners, never in the sky, a little off, and a few wrong."""
    corners = cv2.cornerMinEigenVal(np.ascontiguousarray(pixels[..., 1]), 5).clip(0, 0.01).ravel().astype(np.float64)
    weights = np.cumsum(corners * (depth.ravel() < SKY_DISTANCE / 3) + 1e-12)
    y, x = np.unravel_index(np.searchsorted(weights, rng.random(count) * weights[-1]), depth.shape)
    error = np.where(rng.random(count) < _STRAY_POINTS, 0.2, log_uniform(rng, 0.001, 0.006))
    distances = np.minimum(depth[y, x], SKY_DISTANCE) * np.exp(rng.normal(size=count) * error)
    return camera.centre + distances[:, None] * camera.rays(np.stack([x, y], 1) + 0.5)


def _developed(
    pixels: Pixels,
    rng: np.random.Generator,
    brightness: float,
    exposure: float,
    vignette: float,
    grain: float,
    softness: float,
) -> Photo:
    """A negative `softness` sharpens, as cameras do."""
    image = pixels.astype(np.float32)
    shaken = rng.random() < 0.08
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 1.8) if shaken else 0.8)
    image += np.float32(1 if shaken else softness + 0.1 * rng.normal()) * (blurred - image)
    y, x = (np.linspace(-1, 1, size, dtype=np.float32) ** 2 for size in pixels.shape[:2])
    gains = brightness * np.exp(exposure * (rng.normal() + 0.2 * rng.normal(size=3)))
    image *= (1 - np.float32(vignette / 2) * (y[:, None] + x))[..., None] * gains.astype(np.float32)
    image += np.float32(grain) * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
    return Photo(torch.from_numpy(image.clip(0, 255).round().astype(np.uint8)))


def _turned(camera: Camera, rotation: np.ndarray) -> Camera:
    pose = camera.pose.copy()
    pose[:3, :3] = Rotation.from_rotvec(rotation).as_matrix() @ pose[:3, :3]
    return replace(camera, pose=pose)
