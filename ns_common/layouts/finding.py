"""Finding captures on disk."""

from collections.abc import Sequence
from pathlib import Path

from ns_common.errors import UserError

_COLMAP_FOLDERS = "sparse/0", "colmap/sparse/0", "sparse"
_DEEPEST = 3
_HELD_OUT_INTERVAL, _MOST_HELD_OUT = 8, 8


def colmap_model(folder: Path, preferred: Path | None = None) -> Path | None:
    for name in (preferred, *_COLMAP_FOLDERS) if preferred else _COLMAP_FOLDERS:
        if (folder / name / "cameras.bin").is_file() or (folder / name / "cameras.txt").is_file():
            return folder / name
    return None


def find_captures(path: Path, colmap_path: Path | None = None, depth: int = _DEEPEST) -> list[Path]:
    """`path` if it is a capture, or else those in its folders, in the order of their names."""
    for folder in path, path / "nerfstudio":  # DL3DV's benchmark keeps a copy of each scene for each trainer.
        if any((folder / name).is_file() for name in ("transforms.json", "transforms_train.json")):
            return [folder]
    if colmap_model(path, colmap_path):
        return [path]
    inner = sorted(path.glob("[!.]*/")) if depth else []
    return [capture for folder in inner if folder.is_dir() for capture in find_captures(folder, colmap_path, depth - 1)]


def split_captures(root: Path, colmap_path: Path | None, held_out: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """The captures to train across, and those to score. For a single capture there are none of the first."""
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
