"""The parts of structure from motion: features, pairs and parallax."""

from unittest.mock import Mock

import numpy as np
import pycolmap
from PIL import Image
from scipy.spatial.transform import Rotation

from quark_sfm.inputs.images import CameraPrior, InputImage
from quark_sfm.poses import strategy
from quark_sfm.poses.colmap import Workspace
from quark_sfm.poses.model import SparseModel
from quark_sfm.poses.pairs import PairSelector
from quark_sfm.poses.parallax import Matches, parallax
from tests.support.raw_inputs import read_images, walk


def test_no_features_are_found_under_clear_pixels(tmp_path):
    (source := tmp_path / "photos").mkdir()
    photo = walk()[1][0].reduce(2)
    alpha = np.full((150, 200), 255, np.uint8)
    alpha[:, :70], alpha[:, 130:] = 0, 20
    Image.fromarray(np.dstack([photo, alpha])).save(source / "cut-out.png")
    photo.save(source / "whole.png")
    records, images, _ = read_images(source, tmp_path / "images")
    assert not np.asarray(images[0])[:, :70].any() and (np.asarray(images[0])[..., 3] == alpha).all()

    (workspace := Workspace(records, tmp_path / "images", tmp_path, 1, lambda *_: None)).extract_features()
    with pycolmap.Database.open(workspace.database) as database:
        cut_out, whole = (database.read_keypoints(image.image_id)[:, 0] for image in database.read_all_images())
        assert database.num_cameras() == 1
    assert len(cut_out) > 50 and cut_out.min() >= 70 and cut_out.max() < 130
    assert (whole < 70).sum() > 50 and (whole > 130).sum() > 50


def test_frames_are_matched_with_other_videos_although_their_own_are_more_similar(tmp_path):
    images = [InputImage(f"{index}.png", "", CameraPrior(400, 300), f"video {index // 20}") for index in range(40)]
    for index, image in enumerate(images):
        walk()[1][index // 20].reduce(10).save(tmp_path / image.name)
    across = [pair for pair in PairSelector(images, tmp_path).initial() if pair[0] < 20 <= pair[1]]
    assert set(np.ravel(across)) == set(range(40))


def test_turning_gives_no_parallax_but_moving_past_a_flat_subject_does():
    camera = CameraPrior(800, 600)
    wall = np.random.default_rng(0).uniform((-1, -1.5, 4), (2, 1.5, 4), (200, 3))

    def parallax_of(moved):
        pixels = [points[:, :2] / points[:, 2:] * 700 + (400, 300) for points in (wall, moved)]
        pixels[1][:20] = pixels[1][20:40]  # A tenth are mismatches.
        return parallax(Matches(camera, camera, *pixels))

    assert parallax_of(Rotation.from_euler("yx", (-15, 4), degrees=True).apply(wall)) < 0.001
    assert parallax_of(wall - (0.8, 0, 0)) > 0.005


def test_a_camera_that_moves_slowly_is_not_taken_for_one_that_turns_on_the_spot(tmp_path, monkeypatch):
    """The matches are exact projections, because COLMAP would be slow on so many frames."""
    camera, points = CameraPrior(800, 600), np.random.default_rng(0).uniform((-1, -1, 3), (1, 1, 5), (20, 3))
    images = [InputImage(f"{index}.png", "", camera) for index in range(100)]
    for index, image in enumerate(images):
        Image.fromarray(np.arange(index, index + 144, dtype=np.uint8).reshape(12, 12) % 128).save(tmp_path / image.name)

    def pixels(index):
        return (points[:, :2] - (0.003 * index, 0)) / points[:, 2:] * 700 + (400, 300)

    workspace = Mock(spec=Workspace)
    workspace.verified_matches = lambda pairs: [Matches(camera, camera, *map(pixels, pair)) for pair in pairs]
    workspace.reconstruct.return_value = model = SparseModel(dict.fromkeys(image.name for image in images))
    monkeypatch.setattr(strategy, "Workspace", lambda *_: workspace)
    assert parallax(Matches(camera, camera, pixels(0), pixels(8))) < 0.002
    assert strategy.find_poses(images, tmp_path, tmp_path, 1, lambda *_: None) is model
