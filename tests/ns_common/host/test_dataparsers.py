"""A capture that is read with one of nerfstudio's dataparsers named."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap
import pytest
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.dataparsers.phototourism_dataparser import PhototourismDataParserConfig
from nerfstudio.data.dataparsers.scannetpp_dataparser import ScanNetppDataParserConfig

from ns_common.errors import UserError
from ns_common.host.datamanager import CaptureDataManagerConfig
from ns_common.layouts import load_capture
from ns_common.procedural.folder import write_folder
from tests.support.captures import assert_same, write_colmap, write_mask, write_scannetpp


def set_up(folder, parser):
    return CaptureDataManagerConfig(data=folder, dataparser=parser).setup()


@pytest.mark.parametrize("parser", [NerfstudioDataParserConfig(), ColmapDataParserConfig()])
def test_a_named_parser_gives_its_points_in_the_cameras_frame(capture, capture_folder, tmp_path, parser):
    folder = shutil.copytree(capture_folder, tmp_path / "both")
    write_colmap(capture, folder / "colmap/sparse/0")
    loaded = set_up(folder, parser).train_dataset.capture

    def pixels(of, name):
        u, v, z = of.cameras[of.names.index(name)].projection @ np.c_[of.points, np.ones(len(of.points))].T
        return u / z, v / z

    np.testing.assert_allclose(pixels(loaded, "0003.png"), pixels(capture, "0003.png"), atol=1e-3)
    assert np.array_equal(loaded.point_colours, capture.point_colours)


@pytest.mark.parametrize("parser", [NerfstudioDataParserConfig(), ColmapDataParserConfig()])
def test_large_photos_are_shrunk_with_no_prompt_and_no_write(capture, tmp_path, parser):
    cameras = [camera.resized(2000, 50) for camera in capture.cameras]
    large = replace(capture, cameras=cameras, photos=[photo.resized(2000, 50) for photo in capture.photos])
    write_folder(large, tmp_path)
    write_colmap(large, tmp_path / "colmap/sparse/0")
    before = sorted(tmp_path.rglob("*"))
    data = set_up(tmp_path, parser)
    loaded = data.train_dataset.capture
    assert "1600×40 (stored at 2000×50)" in data.summary()
    assert loaded.photos[0].pixels.shape == (40, 1600, 3) and loaded.cameras[0].cx == pytest.approx(800)
    assert sorted(tmp_path.rglob("*")) == before


def test_the_colmap_parser_counts_found_masks_and_refuses_a_mistyped_path(capture, capture_folder, tmp_path):
    shutil.copytree(capture_folder / "images", tmp_path / "images")
    write_colmap(capture, tmp_path / "sparse/0")
    write_mask(tmp_path / "masks/0002.png.png", 0.5)
    assert "1 of the 17 photos" in set_up(tmp_path, ColmapDataParserConfig()).summary()
    with pytest.raises(UserError, match=r"no COLMAP model in .*sprase"):
        set_up(tmp_path, ColmapDataParserConfig(colmap_path=Path("sprase/0")))


def test_scannetpp_reads_the_same_with_its_parser_as_without(capture, tmp_path):
    write_scannetpp(capture.subset(range(5)), tmp_path, held_out=[1, 2])
    named, found = set_up(tmp_path, ScanNetppDataParserConfig()), load_capture(tmp_path)
    assert named.eval_dataset.capture.names == found.split("test").names == ["0001.png", "0002.png"]
    assert_same(named.train_dataset.capture, found.split("train"), points=False)


def test_phototourism_opens_with_its_parser(capture, capture_folder, tmp_path):
    shutil.copytree(capture_folder / "images", tmp_path / "dense/images")
    write_colmap(replace(capture, points=[], point_colours=[]), sparse := tmp_path / "dense/sparse")
    pycolmap.Reconstruction(sparse).write_binary(sparse)
    data = set_up(tmp_path, PhototourismDataParserConfig())
    training = data.train_dataset.capture
    assert sorted([*training.names, *data.eval_dataset.capture.names]) == capture.names
    assert_same(training, capture.subset(map(capture.names.index, training.names)), points=False)


def test_phototourism_keeps_the_photos_that_share_a_camera(capture, capture_folder, tmp_path):
    """nerfstudio's own parser would read one photo for each camera."""
    shutil.copytree(capture_folder / "images", tmp_path / "dense/images")
    write_colmap(capture, sparse := tmp_path / "dense/sparse")
    (sparse / "cameras.txt").write_text((sparse / "cameras.txt").read_text().splitlines()[0])
    (sparse / "images.txt").write_text(re.sub(r"\d+ (\d+\.png)", r"1 \1", (sparse / "images.txt").read_text()))
    data = set_up(tmp_path, PhototourismDataParserConfig())
    assert (len(data.train_dataset), len(data.eval_dataset)) == (16, 1)


def test_the_colmap_parsers_default_path_takes_the_largest_sub_model(capture, capture_folder, tmp_path):
    shutil.copytree(capture_folder / "images", tmp_path / "images")
    write_colmap(capture.subset(range(3)), tmp_path / "colmap/sparse/0")
    write_colmap(capture.subset(range(3, 17)), tmp_path / "colmap/sparse/1")
    assert len(set_up(tmp_path, ColmapDataParserConfig()).train_dataset) == 12
