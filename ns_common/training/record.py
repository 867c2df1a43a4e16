"""A run's record of what it is: its settings, and its captures as they were. Every checkpoint holds one."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from ns_common.layouts import LoadOptions
from ns_common.layouts.record import CaptureRecord

ONLY_CAPTURE = "."
"""The name of the capture of a run that has only one."""


@dataclass(frozen=True)
class RunRecord:
    """What a run is, apart from what it has learned. Every command that opens the run goes by this."""

    settings: str | None = None
    """This is the text of its config.yml. A checkpoint of format 1 that has left its run has none."""
    captures: dict[str, CaptureRecord] = field(default_factory=dict)
    """These are the captures that it is scored on, by their folders within --data."""
    training_captures: list[str] = field(default_factory=list)
    """If it trains across captures, these are their folders within --data."""
    reading: LoadOptions = field(default_factory=LoadOptions)
    """This says how its files are interpreted. The sizes of the photos are among the settings instead."""
    training_poses: Tensor | None = None
    """A run of format 1 has no record of its capture but these poses of its training photos."""
    splats_transform: Tensor | None = None
    """A splat run of format 1 also has its world transform."""

    @staticmethod
    def of_format_1(settings: str | None, state: dict[str, Any]) -> RunRecord:
        """Makes the record of a run of format 1, with the options that read its capture as that release did."""
        reading = LoadOptions(largest_model=False, find_masks=False, convert_profiles=False, crop_fisheyes=False)
        return RunRecord(
            settings, reading=reading, training_poses=state.get("poses"), splats_transform=state.get("placement")
        )

    @property
    def has_one_capture(self) -> bool:
        """Whether the run is known to be of a single capture."""
        return ONLY_CAPTURE in self.captures or self.training_poses is not None

    @property
    def world_transform(self) -> np.ndarray | None:
        """The world transform of the run's only capture, if it is known."""
        if ONLY_CAPTURE in self.captures:
            return self.captures[ONLY_CAPTURE].arrangement.world_transform
        return None if self.splats_transform is None else self.splats_transform.numpy()

    def without_captures(self) -> RunRecord:
        """Keeps only the settings, for a run that goes on with other data."""
        return RunRecord(self.settings)

    def stored(self) -> dict[str, Any]:
        """Gives the record as tensors and plain values, for a checkpoint."""
        return {
            "settings": self.settings,
            "captures": {name: capture.stored() for name, capture in self.captures.items()},
            "training_captures": self.training_captures,
            "largest_model": self.reading.largest_model,
            "find_masks": self.reading.find_masks,
            "convert_profiles": self.reading.convert_profiles,
            "crop_fisheyes": self.reading.crop_fisheyes,
        }

    @staticmethod
    def from_stored(stored: dict[str, Any]) -> RunRecord:
        reading = replace(
            LoadOptions(),
            largest_model=stored["largest_model"],
            find_masks=stored["find_masks"],
            convert_profiles=stored["convert_profiles"],
            crop_fisheyes=stored["crop_fisheyes"],
        )
        captures = {name: CaptureRecord.from_stored(capture) for name, capture in stored["captures"].items()}
        return RunRecord(stored["settings"], captures, stored["training_captures"], reading)
