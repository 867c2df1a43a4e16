"""The captures under a run's --data: one, or many of which some are held out. A stored run's record decides."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ns_common.capture import Capture
from ns_common.capture.photo_cache import PhotoCache
from ns_common.errors import UserError
from ns_common.host.data.dataparsers import conventions_of, is_standard, with_parser_options
from ns_common.layouts import LoadedCapture, LoadOptions, load_capture
from ns_common.layouts.conventions import Conventions
from ns_common.layouts.finding import split_captures
from ns_common.layouts.record import CaptureChanged
from ns_common.lazy import LazySequence
from ns_common.training.record import RunRecord

_KEPT_CAPTURES = 64
"""So many training captures stay parsed. Their photos share the one cache."""


@dataclass(frozen=True)
class StoredRun:
    """The run that is being opened or resumed."""

    record: RunRecord
    data_named: bool = False
    """Whether --data names another folder than the run's."""
    draws_any_capture: bool = False
    """Whether that folder may hold another capture, as it may for `ns-render dataset`."""
    keeps_world: bool = False
    """Whether such a capture is placed by the run's own world transform, because the model is fitted in that world."""


class Captures:
    """The captures under --data, which are loaded as they are needed.

    `first` is the only capture or, of many, the first held-out one. `training` holds the training photos of the
    captures to train across, and is empty if there is only one. Each capture is named by its folder within --data.
    """

    def __init__(
        self,
        root: Path,
        parser: Any,
        options: LoadOptions,
        held_out: Sequence[str],
        cache: PhotoCache,
        run: StoredRun | None,
    ) -> None:
        self._root, self._parser, self._options, self._cache = root, parser, options, cache
        self._run, self._record = run, run.record if run else RunRecord()
        if not root.exists():
            hint = " If the capture has moved, change the line that starts with `data:` in the run's config.yml."
            raise UserError(f"There is no capture at {root}: the path does not exist.{hint if run else ''}")
        self._training_names, self.held_out_names = self._folders(held_out)
        self.first = self._first()
        parsed = lru_cache(_KEPT_CAPTURES)(lambda index: self.load(self._training_names[index]).split("train"))
        self.training: Sequence[Capture] = LazySequence(len(self._training_names), parsed)

    def load(self, name: str, conventions: Conventions | None = None) -> LoadedCapture:
        """Loads a capture, as the run recorded it if it did. Its photos are not checked."""
        parser = copy(self._parser)
        parser.data = self._root / name
        sizes = {"max_photo_side": self._options.max_photo_side, "photo_scale": self._options.photo_scale}
        return load_capture(
            parser.data,
            with_parser_options(replace(self._record.reading, **sizes), parser),  # type: ignore[arg-type]
            check=False,
            conventions=conventions or conventions_of(parser),
            record=self._record.captures.get(name),
            cache=self._cache,
        )

    def held_out(self, name: str) -> LoadedCapture:
        """Gives one of the captures that are scored."""
        return self.first if name == self.held_out_names[0] else self.load(name)

    def record(self, with_points: bool) -> RunRecord:
        """Makes the run's record, with no settings yet. It reads every file of the captures that are scored."""
        captures = {name: self.held_out(name).record(with_points) for name in self.held_out_names}
        return RunRecord(None, captures, self._training_names, self._record.reading)

    def _folders(self, held_out: Sequence[str]) -> tuple[list[str], list[str]]:
        """Names the folders to train across, and those to score. They are the recorded ones, if there are any."""
        record, run = self._record, self._run
        if record.training_captures:
            if all((self._root / name).is_dir() for name in record.captures):
                return record.training_captures, list(record.captures)
            if run and not run.data_named:
                gone = next(name for name in record.captures if not (self._root / name).is_dir())
                raise CaptureChanged(f"The run's held-out capture {self._root / gone} is gone. Restore it.")
        if (record.has_one_capture and run and not run.data_named) or self._parser_reads_root():
            training, scored = list[Path](), [self._root]
        else:
            training, scored = split_captures(self._root, getattr(self._parser, "colmap_path", None), held_out)
        if run and run.data_named and (training or not record.has_one_capture):
            self._record = record.without_captures()  # Weights that serve any capture go on to other data.
        training_names, names = (
            [path.relative_to(self._root).as_posix() for path in own] for own in (training, scored)
        )
        return training_names, names

    def _parser_reads_root(self) -> bool:
        """Says whether a dataparser that reads its own files finds a capture in --data itself."""
        if is_standard(self._parser):
            return False
        parser = copy(self._parser)
        parser.data = self._root
        try:
            conventions_of(parser).read(self._root, self._options)
        except (OSError, AssertionError, LookupError, ValueError, RuntimeError, ArithmeticError):
            return False
        return True

    def _first(self) -> LoadedCapture:
        """Loads the first scored capture. If it is not the run's own, it is refused unless the command takes any."""
        name, record, run = self.held_out_names[0], self._record, self._run
        try:
            capture = self.load(name)
            if record.training_poses is not None and not capture.split("train").has_poses(record.training_poses):
                raise CaptureChanged(f"This run is of another capture than {self._root}, or of another split of it.")
        except CaptureChanged:
            if not (run and run.data_named and run.draws_any_capture):
                raise
            print(f"{self._root} is not the run's own capture, so it is split afresh.")
            self._record, conventions = record.without_captures(), conventions_of(self._parser)
            if run.keeps_world and (world := record.world_transform) is not None:
                conventions = replace(conventions, transform=lambda listing: world @ np.linalg.inv(listing.axes))
            capture = self.load(name, conventions)
        return capture
