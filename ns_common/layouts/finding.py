"""Finding captures on disk, and telling their layouts. Only this module knows the names that mark each layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ns_common.errors import UserError

NERFSTUDIO_MODEL = Path("colmap/sparse/0")
"""`ns-process-data` leaves its COLMAP model in this folder."""
_FIRST_MODELS = Path("sparse/0"), NERFSTUDIO_MODEL, Path("sparse")
"""A project's first COLMAP model is looked for in these folders, in this order."""
_SCANNETPP_PHOTOS = "resized_images"
"""ScanNet++ keeps its photos in this folder, beside the `nerfstudio` folder that holds its transforms.json."""
_SCANNETPP_MASKS = "resized_anon_masks"
"""ScanNet++ keeps the masks of its anonymised pixels in this folder."""
_DEEPEST = 3
"""Captures are looked for so many folders down, which reaches a data set's scenes within its parts."""
_HELD_OUT_INTERVAL = 8
"""Of many captures, one in so many is held out, as one photo in so many is."""
_MOST_HELD_OUT = 8
"""No more captures than this are held out by default, since every evaluation draws them all."""


@dataclass(frozen=True)
class Layout:
    """The way in which one capture is stored."""

    kind: Literal["transforms", "blender", "scannetpp", "colmap"]
    folder: Path
    """The capture's paths are relative to this folder."""
    transforms: Path | None = None
    """This is its transforms.json, if it is of a kind that has one."""


def find_layout(path: Path, colmap_path: Path | None = None) -> Layout | None:
    """Tells the layout of the capture at `path`, which is its folder or its transforms.json."""
    if path.is_file():
        return _layout_of_transforms(path)
    for folder in path, path / "nerfstudio":  # DL3DV's benchmark keeps a copy of each scene for each trainer.
        if (folder / "transforms.json").is_file():
            return _layout_of_transforms(folder / "transforms.json")
        if "train" in blender_splits(folder):
            return Layout("blender", folder)
    if (colmap_path and models_in(path / colmap_path)) or colmap_models(path):
        return Layout("colmap", path)
    scannetpp = path / "dslr/nerfstudio/transforms.json"
    return layout if scannetpp.is_file() and (layout := _layout_of_transforms(scannetpp)).kind == "scannetpp" else None


def _layout_of_transforms(path: Path) -> Layout:
    """Tells whether a transforms.json is ScanNet++'s, by the folders round it, or an ordinary one."""
    folder = path.parent if path.parent.name else path.parent.absolute()
    if (folder.name, path.name) == ("nerfstudio", "transforms.json") and (folder.parent / _SCANNETPP_PHOTOS).is_dir():
        return Layout("scannetpp", folder.parent, path)
    return Layout("transforms", path.parent, path)


def scannetpp_folders(folder: Path) -> tuple[Path, Path]:
    """Gives the folders of the photos and of the masks, within a ScanNet++ scene's `dslr` folder."""
    return folder / _SCANNETPP_PHOTOS, folder / _SCANNETPP_MASKS


def blender_splits(folder: Path) -> dict[str, Path]:
    """Gives the JSON file of each split that a Blender set has."""
    paths = {split: folder / f"transforms_{split}.json" for split in ("train", "val", "test")}
    return {split: path for split, path in paths.items() if path.is_file()}


def colmap_models(folder: Path, sub_models: bool = True) -> list[Path]:
    """Lists the COLMAP models in a project's usual folders. Without `sub_models`, only the first is looked for."""
    for first in (folder / name for name in _FIRST_MODELS):
        if sub_models and first.name == "0" and (numbered := _numbered_models(first.parent)):
            return numbered
        if is_colmap_model(first):
            return [first]
    return []


def models_in(folder: Path) -> list[Path]:
    """Lists the model that a folder is, or else the numbered sub-models that it holds."""
    return [folder] if is_colmap_model(folder) else _numbered_models(folder)


def is_colmap_model(folder: Path) -> bool:
    return (folder / "cameras.bin").is_file() or (folder / "cameras.txt").is_file()


def _numbered_models(folder: Path) -> list[Path]:
    """Lists a folder's sub-models. COLMAP writes one for each group of photos that it cannot join to the others."""
    numbered = [entry for entry in folder.glob("[0-9]*") if entry.name.isdecimal() and is_colmap_model(entry)]
    return sorted(numbered, key=lambda entry: int(entry.name))


def find_captures(path: Path, colmap_path: Path | None = None, depth: int = _DEEPEST) -> list[Path]:
    """Lists `path` if it is a capture, or else the captures in its folders, in the order of their names."""
    if path.is_dir() and (layout := find_layout(path, colmap_path)):
        return [layout.folder]
    inner = sorted(path.glob("[!.]*/")) if depth else []
    return [capture for folder in inner if folder.is_dir() for capture in find_captures(folder, colmap_path, depth - 1)]


def only_capture(path: Path, colmap_path: Path | None = None) -> Path:
    """Gives the one capture in `path`, or `path` itself if none is found. A folder of several is refused."""
    captures = find_captures(path, colmap_path) or [path]
    if len(captures) > 1:
        raise UserError(f"{path} holds {len(captures)} captures. Name one, such as {captures[0]}.")
    return captures[0]


def split_captures(root: Path, colmap_path: Path | None, held_out: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """Gives the captures to train across, and those to score. For a single capture there are none of the first."""
    captures = find_captures(root, colmap_path)
    if len(captures) < 2:
        return [], [root]
    scored = captures[:: max(_HELD_OUT_INTERVAL, -(-len(captures) // _MOST_HELD_OUT))]
    if held_out:
        for name in held_out:
            if not any(capture.is_relative_to(root / name) for capture in captures):
                raise UserError(f"There is no capture to hold out in {root / name}.")
        scored = [capture for capture in captures if any(capture.is_relative_to(root / name) for name in held_out)]
    if len(scored) == len(captures):
        raise UserError(f"Every capture in {root} is held out, so none is left to train on.")
    return [capture for capture in captures if capture not in scored], scored
