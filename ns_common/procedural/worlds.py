"""Random scenes and camera rigs. The subject stands at the origin, about one unit from the cameras, and z is up."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from ns_common.camera import Camera, centres, look_at
from ns_common.procedural import shapes
from ns_common.procedural.pictures import SIDE
from ns_common.procedural.shapes import BOX, CYLINDER, SPHERE, Material, solid

SKY_DISTANCE = 40.0
"""The sky is a box so many units away, where it shows next to no parallax."""
_CLEARANCE = 0.3
"""Objects within so many units of a camera are removed, since they would fill its view."""


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_rig(rng: np.random.Generator, views: int, width: int, height: int) -> list[Camera]:
    """Places cameras on a walk, an orbit or in rows, from tidy to as scattered as a photographer in a room."""
    focal, step = width * log_uniform(rng, 0.65, 1.3), log_uniform(rng, 0.03, 0.24)
    rows, elevation = rng.choice([1, 1, 2, 3]), rng.uniform(-0.1, rng.choice([0.15, 0.7]))
    curvature, convergence = rng.choice([0.01, rng.uniform(0.3, 1), 1]), rng.uniform(0.3, 1)
    untidiness = rng.choice([0.1, 0.3, 1.0]) * rng.uniform(0.5, 1)
    cameras = []
    for index in range(views):
        column, row = divmod(index, rows)
        along = step * (column - (views / rows - 1) / 2) * min(1, 1.9 * rows / (step * views))
        x, y = math.sin(curvature * along) / curvature, (1 - math.cos(curvature * along)) / curvature - 1
        eye = np.array([x, y * math.cos(elevation), math.sin(elevation) + 0.7 * step * row])
        eye += rng.normal(size=3) * (0.8, 1.0, 0.4) * step * untidiness
        aim = np.array([x * (1 - curvature) * (1 - convergence), 0, 0])
        pose = look_at(eye, aim)
        pose[:3, :3] = (
            pose[:3, :3] @ Rotation.from_rotvec(rng.normal(size=3) * (0.2, 0.35, 0.06) * untidiness).as_matrix()
        )
        cameras.append(Camera(pose, focal, focal, width / 2, height / 2, width, height))
    return cameras


def random_world(rng: np.random.Generator, cameras: list[Camera], pictures: int) -> np.ndarray:
    """Builds ground, walls with relief, and clutter: blobs, slabs, rods, railings and foliage."""
    builder, eyes = _Builder(rng, cameras, pictures), centres(cameras)
    backdrop, relief = builder.surroundings()
    objects = np.stack([*relief, *builder.clutter()])
    to_local = shapes.to_local(objects)
    local = np.einsum("sij,sej->sei", to_local, eyes - objects[:, None, :3])
    gaps = np.linalg.norm((np.abs(local) - 1).clip(min=0) / np.linalg.norm(to_local, axis=2)[:, None], axis=2)
    return np.concatenate([backdrop, objects[gaps.min(1) > _CLEARANCE]])


class _Builder:
    """Makes random solids. Their sizes and textures follow their distance, so that they look alike from the cameras."""

    def __init__(self, rng: np.random.Generator, cameras: list[Camera], pictures: int) -> None:
        self._rng, self._cameras, self._pictures = rng, cameras, pictures
        self._focal, self._plainness = cameras[0].fx, rng.choice([0.02, 0.1, 0.2, 0.5])

    def surroundings(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Makes the sky, the ground and any walls, and apart from them the objects that stand out from those."""
        rng, eyes = self._rng, centres(self._cameras)
        floor = min(eyes[:, 2].min() - rng.uniform(0.15, 0.5), -0.05)
        sides = [(np.array([0.0, 0, 1]), eyes[:, 2].min() - floor, True)]
        indoors, yaw = rng.random() < 0.4, rng.normal() * 0.5
        for wall in range(4):
            angle = yaw + wall * math.pi / 2
            gap = log_uniform(rng, 0.4, 3.0) if wall else log_uniform(rng, 0.8, 1.5 if rng.random() < 0.6 else 6)
            present = indoors or rng.random() < (0.25 if wall else 0.85)
            sides.append((np.array([math.sin(angle), -math.cos(angle), 0]), gap, present))
        sides.append((np.array([0.0, 0, -1]), rng.uniform(0.3, 0.8), indoors))

        backdrop, relief = [], []
        for inward, gap, present in sides:
            offset, distance = (eyes @ inward).min() - gap, max(1.0, gap)
            rotation, thin = math.atan2(inward[1], inward[0]), np.array([0, 0, 1] if inward[2] else [1, 0, 0])
            if inward[2] <= 0:
                sky = self._material(SKY_DISTANCE * 3, plainness=0.9)
                backdrop.append(
                    solid(BOX, -inward * SKY_DISTANCE, np.where(thin, 0.1, 2 * SKY_DISTANCE), sky, rotation)
                )
            if not present:
                continue
            size = np.where(thin, 0.01, SKY_DISTANCE)
            if not indoors and not inward[2]:
                size[1:] = distance * log_uniform(rng, 0.8, 6), distance * log_uniform(rng, 0.3, 3)
            surface = self._material(distance, plainness=self._plainness / (1 + (inward[2] > 0)))
            backdrop.append(solid(BOX, inward * (offset - 0.01), size, surface, rotation))
            for _ in range(rng.integers(50)):
                spot = rng.normal(size=3) * distance * (0.7, 0.7, 0.3)
                half = np.exp(rng.uniform(-4.3, -1.2, 3)) * distance * np.where(thin, 0.45, 1)
                material = surface if rng.random() < 0.3 else self._material(distance)
                kind = rng.choice([BOX, BOX, BOX, CYLINDER, SPHERE])
                relief.append(solid(kind, spot + inward * (offset - spot @ inward), half, material, rotation))
        return backdrop, relief

    def clutter(self) -> Iterator[np.ndarray]:
        """Makes objects that float in view of the cameras."""
        rng = self._rng
        nearest, leafiness = rng.uniform(0.55, 1.0), rng.choice([0.05, 0.2, 0.6])
        for _ in range(int(log_uniform(rng, 3, 45))):
            camera, distance = self._cameras[rng.integers(len(self._cameras))], nearest * log_uniform(rng, 1, 2.5)
            spot = camera.centre + distance * camera.resized(1, 1).rays(rng.uniform(0, 1, 2))
            size, material = distance * log_uniform(rng, 0.04, 0.28), self._material(distance)
            rotation = rng.normal(size=3) * rng.choice([0.02, 1]) + (0, 0, rng.uniform(0, 6))
            if rng.random() < leafiness:
                leaves = self._material(distance, holes=self._focal / distance / log_uniform(rng, 6, 40))
                for _ in range(rng.integers(2, 10)):
                    half = size * np.array([rng.uniform(0.3, 1), rng.uniform(0.3, 1), 0.01])
                    yield solid(SPHERE, spot + rng.normal(size=3) * size * 0.5, half, leaves, rng.normal(size=3) * 2)
            elif rng.random() < 0.7:  # A body with parts.
                for part in range(rng.integers(1, 9)):
                    half = size * np.exp(rng.uniform(-1.8, 0.2, 3)) * (0.6 if part else 1)
                    material = material if rng.random() < 0.5 else self._material(distance)
                    kind = int(rng.integers(3))
                    yield solid(kind, spot + rng.normal(size=3) * size * 0.5 * bool(part), half, material, rotation)
            else:  # A rod, or a railing.
                radius, pitch = distance * log_uniform(rng, 0.0015, 0.015), rng.normal(size=3) * size * (0.4, 0.4, 0.05)
                for rod in range(rng.choice([1, 1, int(rng.integers(2, 9))])):
                    yield solid(CYLINDER, spot + pitch * rod, (radius, radius, 2 * size), material, rotation)

    def _material(self, distance: float, holes: float = 0.0, plainness: float | None = None) -> Material:
        """Makes a material whose detail is a few pixels wide from this distance. `plainness` is its chance of none."""
        rng = self._rng
        colour = rng.uniform(0.05, 0.9) ** 1.5 * np.exp(rng.normal(size=3) * rng.uniform(0, 0.6))
        other = colour * log_uniform(rng, 0.1, 2) * np.exp(rng.normal(size=3) * 0.3)
        gloss = rng.uniform(0, 1) ** 2 * (rng.random() < 0.25)
        if not self._pictures or rng.random() < 0.15:
            pattern, frequency = rng.integers(shapes.FIRST_PICTURE), self._focal / distance / log_uniform(rng, 6, 50)
        else:
            pattern = shapes.FIRST_PICTURE + rng.integers(self._pictures)
            frequency = self._focal / distance / SIDE / log_uniform(rng, 0.3, 1.6)
            colour, other = 0.05 * colour, log_uniform(rng, 0.7, 2.2) * np.exp(rng.normal(size=3) * 0.15)
        if rng.random() < (plainness or self._plainness):
            colour = other * rng.uniform(0.1, 0.5)
            other = colour * (1 + log_uniform(rng, 0.03, 1.0))
        return Material(int(pattern), frequency, tuple(colour), tuple(other), gloss, holes)
