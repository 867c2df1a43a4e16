"""Which photo of which scene each crop comes from. It follows from the crop's number, so a run needs no state."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Protocol

import numpy as np
import torch

from ns_common.capture import Capture
from ns_common.capture.photo import Photo
from ns_common.errors import UserError
from ns_common.procedural.endless import Depth, random_capture
from ns_common.training import Plan
from quark_ns.data.augmentation import neighbourhood, varied
from quark_ns.network.presets import Preset
from quark_ns.sources.scene import CACHED_PIXELS, Scene
from quark_ns.training.recipe import Recipe

_OPEN_VISITS = 20
_CROPS_A_VISIT = 48
_PHOTOS_A_VISIT = 24
_TRIES = 50
_GENERATED = 12, 480, 352
"""Views, width and height."""
_TEXTURES, _TEXTURE_CAPTURES = 16, 4


@dataclass(frozen=True)
class Lesson:
    scene: Scene
    view: int
    depth: Depth | None = None


class Curriculum(Protocol):
    def lesson(self, number: int, scale: float) -> Lesson:
        """For the crop of this number, counted from 1, with the photos scaled so."""


class LazyDataset:
    """A data set that is not built until its first sample is asked for."""

    def __init__(self, build: Callable[[], Curriculum]) -> None:
        self._built = cache(build)

    def lesson(self, number: int, scale: float) -> Lesson:
        return self._built().lesson(number, scale)


class OneScene:
    def __init__(self, scene: Scene, plan: Plan) -> None:
        self._count, self._plan = len(scene), plan
        self._scene = lru_cache(1)(
            lambda scale: scene if scale == 1 else Scene(scene.capture.scaled(scale), scene.preset, scene.device)
        )

    def lesson(self, number: int, scale: float) -> Lesson:
        return Lesson(self._scene(scale), self._plan.view(number, self._count))


@dataclass(frozen=True)
class Mixture:
    first: Curriculum
    second: Curriculum
    share: float
    """Of the crops, spread evenly, that come from the first."""

    def lesson(self, number: int, scale: float) -> Lesson:
        before, firsts = math.ceil((number - 1) * self.share), math.ceil(number * self.share)
        return self.first.lesson(firsts, scale) if firsts > before else self.second.lesson(number - firsts, scale)


class ManyScenes:
    """A visit takes a few neighbouring photos of one capture, or a new generated scene, and gives several crops.
    Only a few are open at once, so memory does not grow with the number of captures."""

    def __init__(
        self, captures: Sequence[Capture], preset: Preset, recipe: Recipe, plan: Plan, device: torch.device
    ) -> None:
        self._captures, self._preset, self._recipe, self._plan, self._device = captures, preset, recipe, plan, device
        self._open: dict[int, tuple[tuple[int, float], Scene, list[Depth] | None]] = {}
        self._reported: set[str] = set()

    def lesson(self, number: int, scale: float) -> Lesson:
        lap, slot = divmod(number - 1, _OPEN_VISITS)
        turn, crop = divmod(lap + slot * _CROPS_A_VISIT // _OPEN_VISITS, _CROPS_A_VISIT)  # They end at different times.
        if slot not in self._open or self._open[slot][0] != (turn, scale):
            rng = np.random.default_rng([self._plan.seed, 2, slot, turn])
            # The golden ratio spreads the generated slots evenly among the others.
            capture, depths = self._first_readable(rng, (slot * 0.618034) % 1 < self._recipe.procedural_share)
            scene = Scene(capture.scaled(scale), self._preset, self._device, CACHED_PIXELS // _OPEN_VISITS)
            self._open[slot] = (turn, scale), scene, depths
        _, scene, depths = self._open[slot]
        view = crop % len(scene.capture.cameras)
        return Lesson(scene, view, depths[view] if depths else None)

    def _first_readable(self, rng: np.random.Generator, generated: bool) -> tuple[Capture, list[Depth] | None]:
        """One broken capture among thousands must not end a long run."""
        for _ in range(_TRIES):
            try:
                return self._visit(rng, generated)
            except UserError as error:
                if (message := str(error)) not in self._reported:
                    self._reported.add(message)
                    print(f"Skipping a capture. {message}")
        raise UserError(f"{_TRIES} captures in a row could not be used. {message}")

    def _visit(self, rng: np.random.Generator, generated: bool) -> tuple[Capture, list[Depth] | None]:
        if generated:
            return random_capture(rng, self._textures(rng), *_GENERATED)
        capture = neighbourhood(self._captures[int(rng.integers(len(self._captures)))], _PHOTOS_A_VISIT, rng)
        if len(capture.cameras) < 2:
            raise UserError(f"The capture of {capture.names[0]} has only one training photo.")
        for _ in capture.photos:  # An unreadable one is found now, while another capture can be drawn.
            pass
        return varied(capture, rng) if self._recipe.varied else capture, None

    def _textures(self, rng: np.random.Generator) -> list[Photo]:
        captures = [self._captures[index] for index in rng.integers(len(self._captures), size=_TEXTURE_CAPTURES)]
        return [one.photos[rng.integers(len(one.photos))] for one in captures * (_TEXTURES // _TEXTURE_CAPTURES)]
