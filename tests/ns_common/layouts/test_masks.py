"""Masks are found however they are named, and wherever they are usually kept."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from ns_common.capture import Capture
from ns_common.errors import UserError
from ns_common.layouts import ColmapOptions, LoadOptions, load_capture
from ns_common.procedural.folder import write_folder
from tests.support.captures import AS_FORMAT_1, edit, write_colmap, write_mask

NAMED = LoadOptions(colmap=ColmapOptions(masks=Path("people")))


@pytest.fixture
def small(capture):
    return Capture(capture.cameras[:3], capture.photos[:3], names=["a.jpg", "b.1.jpg", "c.jpg"])


@pytest.fixture
def folder(small, tmp_path):
    write_folder(small, tmp_path)
    return tmp_path


def as_colmap(small, folder):
    (folder / "transforms.json").unlink()
    write_colmap(small, folder / "sparse/0")


def masked_shares(folder, options=None):
    photos = load_capture(folder, options).photos
    return [None if photo.mask is None else 1 - photo.mask.float().mean() for photo in photos]


@pytest.mark.parametrize("name", ["b.1.jpg.png", "b.1.png", "b.1.jpg", "B.1.PNG", "b.1.bmp"])
@pytest.mark.parametrize("layout", ["transforms", "colmap", "named"])
def test_a_mask_is_found_by_any_usual_name(small, folder, layout, name):
    if layout != "transforms":
        as_colmap(small, folder)
    write_mask(folder / ("people" if layout == "named" else "masks") / name, 0.5)
    assert masked_shares(folder, NAMED if layout == "named" else None) == [None, 0.5, None]


@pytest.mark.parametrize(("masks", "expected"), [(["masks"], 0.25), (["masks_2"], 0.5), (["masks", "masks_2"], 0.5)])
def test_downscaled_photos_take_downscaled_masks_if_there_are_any(small, folder, masks, expected):
    (folder / "images_2").mkdir()
    for name, photo in zip(small.names, small.photos, strict=True):
        Image.fromarray(photo.resized(56, 40).pixels.numpy()).save(folder / "images_2" / name)
    for name in masks:
        write_mask(folder / name / "a.jpg.png", *((0.25, (112, 80)) if name == "masks" else (0.5, (56, 40))))
    assert masked_shares(folder, LoadOptions(downscale_factor=2)) == [expected, None, None]


def test_photos_of_one_name_in_two_folders_keep_their_own_masks(folder):
    for side in "left", "right":
        shutil.copytree(folder / "images", folder / "photos" / side)
    paths = "photos/left/a.jpg", "photos/right/a.jpg", "photos/right/c.jpg"
    edit(folder, lambda meta: [f.update(file_path=path) for f, path in zip(meta["frames"], paths, strict=True)])
    write_mask(folder / "masks/right/a.png", 0.5)
    write_mask(folder / "masks/a.png", 0.25)
    assert masked_shares(folder) == [None, 0.5, None]


def test_masks_that_frames_name_are_the_only_ones(folder):
    write_mask(folder / "masks/a.png", 0.5)
    write_mask(folder / "masks/other.png", 0.25)
    edit(folder, lambda meta: meta["frames"][2].update(mask_path="masks/other.png"))
    assert masked_shares(folder) == [None, None, 0.25]


def test_masks_that_fit_no_photo_are_noted_or_if_named_refused(small, folder, capsys):
    as_colmap(small, folder)
    write_mask(folder / "masks/mask_a.png", 0.5)
    assert masked_shares(folder) == [None] * 3 and "is named after a photo" in capsys.readouterr().out
    with pytest.raises(UserError, match=r"no folder of masks at .*people"):
        load_capture(folder, NAMED)
    (folder / "masks").rename(folder / "people")
    with pytest.raises(UserError, match=r"as a\.jpg\.png or a\.png would be after a\.jpg"):
        load_capture(folder, NAMED)


def test_format_1_reads_only_a_named_folder_and_only_by_the_stem(small, folder):
    as_colmap(small, folder)
    for name in small.names:
        write_mask(folder / "masks" / f"{name}.png", 0.5)
        write_mask((folder / "masks" / name).with_suffix(".png"), 0.25)
    assert masked_shares(folder, AS_FORMAT_1) == [None] * 3
    named = replace(AS_FORMAT_1, colmap=ColmapOptions(masks=Path("masks")))
    assert masked_shares(folder, named) == [0.25] * 3
