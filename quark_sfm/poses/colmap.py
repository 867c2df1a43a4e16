"""The steps of structure from motion that pycolmap does: features, matches and incremental mapping."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image

from ns_common.camera import Camera
from quark_sfm.inputs.images import CameraPrior, InputImage
from quark_sfm.poses.model import SparseModel, View
from quark_sfm.poses.parallax import Matches

Report = Callable[[str, int, int], None]
"""Takes the name of a step, how many of its items are done, and how many there are."""

_MAX_FEATURES = 3000
"""SIFT features for each image. Matching takes time in proportion to the square of this."""
_UPSAMPLED_BELOW = 1000
"""In pixels, on the longer side. SIFT starts at twice the size on smaller images, which would give too few features."""
_MIN_ALPHA = 128
"""Out of 255. No feature is kept on a pixel that is more transparent."""
_IMAGES_PER_BATCH = 16
"""Progress is reported after each batch of this many images."""
_MIN_PAIRS_PER_BATCH = 100
"""Each batch of matching reads its features anew, so it is worth at least this many pairs."""
_MATCHING_BATCHES = 20
"""Matching reports its progress about this many times."""
_MIN_POINTS = 20
"""A model with fewer points is no model: COLMAP also registers images that it can triangulate nothing from."""
_MAPPER_OPTIONS = {
    "random_seed": 0,
    "min_model_size": 3,  # In images. COLMAP's default of 10 would refuse small captures.
    "init_num_trials": 50,  # Initial pairs to try. A hopeless capture fails in a quarter of the default's time.
    "ba_global_frames_ratio": 1.3,  # Global bundle adjustment runs when the model has grown by 30%, and not 10%.
    "ba_global_points_ratio": 1.3,
    "ba_global_max_refinements": 3,
}


class Workspace:
    """A COLMAP database in the folder `scratch`, for `images`, whose files are in `folder`."""

    def __init__(self, images: list[InputImage], folder: Path, scratch: Path, threads: int, report: Report) -> None:
        pycolmap.logging.logtostderr, pycolmap.logging.minloglevel = True, int(pycolmap.logging.ERROR)
        pycolmap.set_random_seed(0)
        self._images, self._folder, self._scratch = images, folder, scratch
        self._threads, self._report = threads, report
        self.database = scratch / "features.db"

    def extract_features(self) -> None:
        """Finds SIFT features, and gives the images of each camera prior one shared COLMAP camera."""
        groups = defaultdict[tuple[CameraPrior, bool], list[str]](list)
        for image in self._images:
            groups[image.camera, image.has_alpha].append(image.name)
        camera_ids, done = dict[CameraPrior, int](), 0
        for (prior, has_alpha), names in groups.items():
            reader = pycolmap.ImageReaderOptions(camera_model="SIMPLE_RADIAL", default_focal_length_factor=1.0)
            if prior.focal_length:
                reader.camera_params = f"{prior.focal_length},{prior.width / 2},{prior.height / 2},0"
            if has_alpha:
                reader.mask_path = self._write_masks(names)
            options = pycolmap.FeatureExtractionOptions(num_threads=self._threads)
            options.sift.max_num_features = _MAX_FEATURES
            options.sift.first_octave = -1 if max(prior.width, prior.height) < _UPSAMPLED_BELOW else 0
            for first in range(0, len(names), _IMAGES_PER_BATCH):
                self._report("Finding features", done, len(self._images))
                batch = names[first : first + _IMAGES_PER_BATCH]
                reader.existing_camera_id = camera_ids.get(prior, -1)
                pycolmap.extract_features(
                    self.database, self._folder, batch, pycolmap.CameraMode.SINGLE, reader, options
                )
                camera_ids.setdefault(prior, len(camera_ids) + 1)
                done += len(batch)
        self._report("Finding features", done, len(self._images))

    def match(self, pairs: set[tuple[int, int]]) -> None:
        """Matches the features of each pair of images, given by their indices, and verifies them geometrically."""
        lines = [f"{self._images[a].name} {self._images[b].name}\n" for a, b in sorted(pairs)]
        listed, size = self._scratch / "pairs.txt", _MIN_PAIRS_PER_BATCH + len(lines) // _MATCHING_BATCHES
        options = pycolmap.FeatureMatchingOptions(num_threads=self._threads)
        for first in range(0, len(lines), size):
            self._report("Matching photos", first, len(lines))
            listed.write_text("".join(lines[first : first + size]))
            pycolmap.match_image_pairs(self.database, options, pycolmap.ImportedPairingOptions(match_list_path=listed))
        self._report("Matching photos", len(lines), len(lines))

    def verified_matches(self, pairs: list[tuple[int, int]]) -> Iterator[Matches]:
        """Yields the inlier matches of each of the pairs that has any."""
        with pycolmap.Database.open(self.database) as database:
            ids = {image.name: image.image_id for image in database.read_all_images()}
            for pair in pairs:
                images = [self._images[index] for index in pair]
                first, second = (ids[image.name] for image in images)
                if not database.exists_two_view_geometry(first, second):
                    continue
                inliers = database.read_two_view_geometry(first, second).inlier_matches
                if len(inliers):
                    pixels = (
                        database.read_keypoints(first)[inliers[:, 0]],
                        database.read_keypoints(second)[inliers[:, 1]],
                    )
                    yield Matches(images[0].camera, images[1].camera, pixels[0][:, :2], pixels[1][:, :2])

    def reconstruct(self) -> SparseModel:
        """Runs the incremental mapper, and returns the model with the most images, which may be the empty one."""
        total, registered = len(self._images), 0

        def advance() -> None:
            nonlocal registered
            registered += 1
            self._report("Placing photos", min(registered, total), total)

        self._report("Placing photos", 0, total)
        options = pycolmap.IncrementalPipelineOptions(num_threads=self._threads, **_MAPPER_OPTIONS)
        found = pycolmap.incremental_mapping(
            self.database, self._folder, self._scratch / "models", options, next_image_callback=advance
        )
        self._report("Placing photos", total, total)
        models = [_sparse_model(one) for one in found.values() if one.num_points3D() >= _MIN_POINTS]
        return max(models, key=lambda model: len(model.views), default=SparseModel())

    def _write_masks(self, names: list[str]) -> Path:
        """Writes each image's alpha as a mask, which COLMAP would otherwise ignore, and returns the masks' folder."""
        masks = self._scratch / "masks"
        masks.mkdir(exist_ok=True)
        for name in names:
            with Image.open(self._folder / name) as image:
                image.getchannel("A").point(lambda alpha: 255 * (alpha >= _MIN_ALPHA)).save(masks / f"{name}.png")
        return masks


def _sparse_model(reconstruction: pycolmap.Reconstruction) -> SparseModel:
    views = {}
    for image in map(reconstruction.image, reconstruction.reg_image_ids()):
        pose = np.vstack([image.cam_from_world().inverse().matrix(), (0, 0, 0, 1)])
        intrinsics = reconstruction.camera(image.camera_id)
        focal, cx, cy, k1 = intrinsics.params.tolist()
        views[image.name] = View(Camera(pose, focal, focal, cx, cy, intrinsics.width, intrinsics.height), k1)
    points = list(reconstruction.points3D.values())
    return SparseModel(views, np.array([point.xyz for point in points]), np.array([point.color for point in points]))
