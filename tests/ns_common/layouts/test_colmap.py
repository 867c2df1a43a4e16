"""COLMAP's sub-models, rigs and damaged files."""

import shutil
from pathlib import Path

import numpy as np
import pycolmap
import pytest

from ns_common.errors import UserError
from ns_common.layouts import ColmapOptions, LoadOptions, load_capture
from ns_common.layouts.readers import read_listing
from tests.support.captures import AS_FORMAT_1, edit, write_colmap


@pytest.fixture
def project(capture, capture_folder, tmp_path):
    """A project whose sub-models have 3, 9 and 5 photos."""
    shutil.copytree(capture_folder / "images", tmp_path / "images")
    for number, views in (0, range(3)), (2, range(3, 12)), (10, range(12, 17)):
        write_colmap(capture.subset(views), tmp_path / f"sparse/{number}")
    return tmp_path


@pytest.fixture
def rig(tmp_path):
    """A binary model of two cameras on a rig, with keypoints and tracks."""
    options = pycolmap.SyntheticDatasetOptions(num_rigs=1, num_cameras_per_rig=2, num_frames_per_rig=3, num_points3D=9)
    reconstruction = pycolmap.synthesize_dataset(options)
    for number, point in reconstruction.points3D.items():
        point.color = number, 2 * number, 200
    (tmp_path / "sparse").mkdir()
    reconstruction.write_binary(tmp_path / "sparse")
    return reconstruction


def naming(model, **options):
    return LoadOptions(colmap=ColmapOptions(Path(model)), **options)


def test_the_largest_sub_model_is_taken_with_a_note(project, capsys):
    assert len(load_capture(project).cameras) == 9
    assert f"using {project}/sparse/2, which has 9 photos (0 has 3, 10 has 5)" in capsys.readouterr().out
    assert len(load_capture(project, naming("sparse")).cameras) == 9
    assert len(load_capture(project, naming("sparse/10")).cameras) == 5


def test_sub_models_are_found_in_nerfstudios_folder_and_without_the_first(project):
    shutil.rmtree(project / "sparse/0")
    shutil.move(project / "sparse", project / "colmap/sparse")
    assert len(load_capture(project).cameras) == 9


def test_a_wrong_colmap_path_is_refused(project):
    with pytest.raises(UserError, match=r"no COLMAP model in .*sprase/2.* could name sparse/0, sparse/2, sparse/10"):
        load_capture(project, naming("sprase/2"))


def test_format_1_takes_the_first_model_even_for_a_wrong_path(project):
    assert len(load_capture(project, AS_FORMAT_1).cameras) == 3
    assert len(load_capture(project, naming("sprase/2", largest_model=False)).cameras) == 3


def test_a_transforms_file_takes_the_points_of_the_sub_model_that_has_its_photos(capture_folder, project):
    shutil.copy(capture_folder / "transforms.json", project)
    changes = {"ply_file_path": None, "applied_transform": np.eye(4)[:3].tolist()}
    edit(project, lambda meta: meta.update(changes, frames=meta["frames"][12:]))
    for number, count in (0, 1), (2, 2), (10, 3):
        (project / f"sparse/{number}/points3D.txt").write_text("1 0 0 0 9 9 9 0.5\n" * count)
    assert len(load_capture(project).points) == 3 and len(load_capture(project, AS_FORMAT_1).points) == 1


@pytest.mark.parametrize("binary", [True, False])
def test_a_rigs_poses_and_points_are_pycolmaps(rig, tmp_path, binary):
    if not binary:
        for path in list((tmp_path / "sparse").iterdir()):
            path.unlink()
        rig.write_text(tmp_path / "sparse")
    listing = read_listing(tmp_path, LoadOptions(colmap=ColmapOptions(y_is_down=False)))
    found = {frame.path.name: frame.camera.world_to_camera[:3] for frame in listing.frames}
    assert len(found) == 6
    for image in rig.images.values():
        np.testing.assert_allclose(found[image.name], image.cam_from_world().matrix(), atol=1e-12)
    expected = sorted([*point.xyz, *point.color] for point in rig.points3D.values())
    np.testing.assert_allclose(sorted(np.hstack(listing.points()).tolist()), expected)


@pytest.mark.parametrize("name", ["cameras", "images", "points3D"])
@pytest.mark.parametrize("kept", [0, 20, 74, -1])
def test_a_truncated_binary_file_is_named(rig, tmp_path, name, kept):
    (path := tmp_path / f"sparse/{name}.bin").write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=rf"{name}\.bin is truncated"):
        read_listing(tmp_path, LoadOptions()).points()


def test_an_unknown_camera_model_is_named(project):
    (path := project / "sparse/2/cameras.txt").write_text(path.read_text().replace("PINHOLE", "CYLINDER"))
    with pytest.raises(UserError, match="camera model CYLINDER is not supported"):
        load_capture(project)
