"""Running any of nerfstudio's dataparsers, so that it gives its points and its faults read as messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from ns_common.errors import UserError
from ns_common.host.cameras import lenses_of
from ns_common.host.parser import LayoutParser
from ns_common.limits import require_at_most

_NAMED_FILES = 5
_FAULTS = OSError, ValueError, TypeError, LookupError, AssertionError, RuntimeError, ArithmeticError, EOFError


def parse(config: Any, path: Path, held_out: str, side: int) -> list[DataparserOutputs]:
    """The training split and the `held_out` one, less any missing photos. Their metadata holds the `lenses`."""
    if not path.exists():
        raise UserError(
            f"There is no capture at {path}: the path does not exist. If a run's capture has moved, "
            "change the line that starts with `data:` in its config.yml."
        )
    config = copy(config)
    config.data = path
    if hasattr(config, "load_3D_points"):
        config.load_3D_points = True
    with _as_messages(path):
        ours = type(config) in (NerfstudioDataParserConfig, ColmapDataParserConfig)
        parser = LayoutParser(config, side) if ours else config.setup()
        splits = [parser.get_dataparser_outputs(split) for split in ("train", held_out)]

    paths = list(dict.fromkeys(photo for outputs in splits for photo in outputs.image_filenames))
    require_at_most("photos", len(paths), path)
    missing = [str(photo) for photo in paths if not photo.is_file()]
    names = ", ".join(missing[:_NAMED_FILES]) + (", ..." if len(missing) > _NAMED_FILES else "")
    if not all(any(photo.is_file() for photo in outputs.image_filenames) for outputs in splits):
        cause = f"the files are missing: {names}" if missing else "a capture needs one to train on and one to hold out."
        raise UserError(f"There is no usable photo for training or for evaluation; {cause}")
    if missing:
        print(f"Leaving out {len(missing)} of {len(paths)} photos, whose files are missing: {names}")
    return [_present(outputs) for outputs in splits]


@contextmanager
def _as_messages(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"Cannot read the capture at {path}: it has no entry {error}.") from error
    except _FAULTS as error:
        raise UserError(f"Cannot read the capture at {path}: {error}") from error


def _present(outputs: DataparserOutputs) -> DataparserOutputs:
    if not outputs.cameras.shape:  # instant-ngp-data drops an axis of its poses.
        raise UserError("This dataparser breaks the pose of a split of one photo. Hold out more, or do not name it.")
    present = [index for index, path in enumerate(outputs.image_filenames) if path.is_file()]
    lenses = outputs.metadata.get("lenses") or lenses_of(outputs.cameras)
    depths = outputs.metadata.get("depth_filenames")
    kept = {"lenses": [lenses[index] for index in present], "depth_filenames": depths and [depths[i] for i in present]}
    return replace(
        outputs,
        image_filenames=[outputs.image_filenames[index] for index in present],
        mask_filenames=outputs.mask_filenames and [outputs.mask_filenames[index] for index in present],
        cameras=outputs.cameras[torch.tensor(present)],
        metadata=outputs.metadata | kept,
    )
