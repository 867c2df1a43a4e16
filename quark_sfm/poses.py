"""Structure from motion, by COLMAP."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap
import torch
from PIL import Image
from rich.progress import Progress

from ns_common.camera import Camera
from ns_common.layouts.writing import frame_entry
from quark_sfm.photos import Optics, Shot

_FEATURES, _BATCH, _DOUBLED_BELOW = 3000, 16, 1000
"""SIFT starts at twice the size for photos that are smaller than that."""
_NEXT, _ALIKE, _ALIKE_WHEN_LOST, _THUMBNAIL = (1, 2, 3, 5, 8), 3, 40, (12, 12)
_ENOUGH = 0.97


@dataclass(frozen=True)
class Model:
    frames: dict[str, dict[str, Any]]
    """The entry for transforms.json of each photo that was placed."""
    cloud: tuple[np.ndarray, np.ndarray]


def find(shots: list[Shot], images: Path, scratch: Path) -> Model:
    """Each photo is matched to the next few, and to those that look most like it, which closes loops. If that leaves
    photos out, the order meant little, and they are matched to many more."""
    pycolmap.logging.logtostderr, pycolmap.logging.minloglevel = True, int(pycolmap.logging.FATAL)
    pycolmap.set_random_seed(0)
    database, names, alike = scratch / "features.db", [shot.name for shot in shots], _by_likeness(shots, images)
    with Progress() as progress:
        _extract(shots, images, database, progress)
        pairs = {(a, a + step) for a in range(len(names)) for step in _NEXT if a + step < len(names)}
        pairs |= {(min(a, b), max(a, b)) for a, row in enumerate(alike) for b in row[:_ALIKE]}
        _match([(names[a], names[b]) for a, b in sorted(pairs)], database, progress)
        best = _place(len(names), images, database, progress)
        if len(best.frames) < _ENOUGH * len(names):
            lost = [index for index, name in enumerate(names) if name not in best.frames]
            more = {(min(a, b), max(a, b)) for a in lost for b in alike[a, :_ALIKE_WHEN_LOST]} - pairs
            _match([(names[a], names[b]) for a, b in sorted(more)], database, progress)
            best = max(best, _place(len(names), images, database, progress), key=lambda model: len(model.frames))
    return best


def _by_likeness(shots: list[Shot], images: Path) -> np.ndarray:
    """For each photo the others, the most alike first, by their thumbnails."""

    def thumbnail(shot: Shot) -> np.ndarray:
        with Image.open(images / shot.name) as image:
            image.draft(None, _THUMBNAIL)
            values = np.asarray(image.convert("RGB").resize(_THUMBNAIL), np.float32).ravel()
        return (values - values.mean()) / (values.std() + 1)

    vectors = torch.from_numpy(np.stack(list(map(thumbnail, shots))))
    nearest = [(part @ vectors.T).topk(min(len(shots), _ALIKE_WHEN_LOST + 1))[1] for part in vectors.split(1024)]
    return np.array([row[row != index][: len(row) - 1] for index, row in enumerate(torch.cat(nearest).numpy())])


def _extract(shots: list[Shot], images: Path, database: Path, progress: Progress) -> None:
    task, groups = progress.add_task("Finding features", total=len(shots)), dict[Optics, list[str]]()
    for shot in shots:
        groups.setdefault(shot.optics, []).append(shot.name)
    for number, (optics, names) in enumerate(groups.items(), 1):
        reader = pycolmap.ImageReaderOptions(camera_model="SIMPLE_RADIAL", default_focal_length_factor=1.0)
        if optics.focal:
            reader.camera_params = f"{optics.focal},{optics.width / 2},{optics.height / 2},0"
        options = pycolmap.FeatureExtractionOptions(num_threads=torch.get_num_threads())
        options.sift.max_num_features = _FEATURES
        options.sift.first_octave = -(max(optics.width, optics.height) < _DOUBLED_BELOW)
        for first in range(0, len(names), _BATCH):
            batch = names[first : first + _BATCH]
            pycolmap.extract_features(database, images, batch, pycolmap.CameraMode.SINGLE, reader, options)
            reader.existing_camera_id = number
            progress.advance(task, len(batch))


def _match(pairs: list[tuple[str, str]], database: Path, progress: Progress) -> None:
    task, listed = progress.add_task("Matching photos", total=len(pairs)), database.with_name("pairs.txt")
    options, size = pycolmap.FeatureMatchingOptions(num_threads=torch.get_num_threads()), 100 + len(pairs) // 20
    for first in range(0, len(pairs), size):
        listed.write_text("".join(f"{a} {b}\n" for a, b in pairs[first : first + size]))
        pycolmap.match_image_pairs(database, options, pycolmap.ImportedPairingOptions(match_list_path=listed))
        progress.update(task, completed=min(len(pairs), first + size))


def _place(count: int, images: Path, database: Path, progress: Progress) -> Model:
    task = progress.add_task("Placing photos", total=count)
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=torch.get_num_threads(),
        random_seed=0,
        min_model_size=3,
        init_num_trials=50,
        ba_global_frames_ratio=1.3,
        ba_global_points_ratio=1.3,
        ba_global_max_refinements=3,
    )
    found = pycolmap.incremental_mapping(
        database, images, database.with_name("models"), options, next_image_callback=lambda: progress.advance(task)
    )
    progress.update(task, completed=count)
    nothing = Model({}, (np.zeros((0, 3)), np.zeros((0, 3))))
    return max([nothing, *map(_model, found.values())], key=lambda model: len(model.frames))


def _model(found: Any) -> Model:
    points = list(found.points3D.values())
    cloud = np.array([point.xyz for point in points]).reshape(-1, 3), np.array([point.color for point in points])
    frames = {}
    for image in map(found.image, found.reg_image_ids()):
        pose, lens = np.vstack([image.cam_from_world().inverse().matrix(), (0, 0, 0, 1)]), image.camera
        focal, cx, cy, k1 = lens.params.tolist()
        frames[image.name] = frame_entry(image.name, Camera(pose, focal, focal, cx, cy, lens.width, lens.height))
        frames[image.name] |= {"camera_model": "OPENCV", "k1": k1}
    return Model(frames, cloud)
