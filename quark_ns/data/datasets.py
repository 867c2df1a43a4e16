"""Data sets: which photo of which scene each crop comes from. The crop's number decides, so a run stores no more."""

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
from quark_ns.data.augmentation import augmented, neighbourhood
from quark_ns.network.presets import Preset
from quark_ns.sources.scene import CACHED_PIXELS, Scene
from quark_ns.training.recipe import Recipe

_BUFFERED_SCENES = 20
"""The scenes in the shuffle buffer. Crops come from each in turn, so a batch spans several."""
_CROPS_PER_SCENE = 48
"""The crops that a scene gives before it is replaced, over which the cost of loading it is spread."""
_PHOTOS_PER_SCENE = 24
"""The neighbouring photos of a capture that make one scene: enough to choose 8 sources among."""
_MAX_FAILURES = 50
"""A run ends if this many captures in a row cannot be used."""
_GENERATED_VIEWS = 12
"""The photos of a generated scene: a target, its 8 sources, and a few more to choose among."""

_GENERATED_SIZE = 480, 352
"""Their width and height, in pixels. They are small because each is ray-traced while training waits."""
_TEXTURES = 16
"""The photos with which a generated scene is textured."""
_TEXTURE_CAPTURES = 4
"""The captures that those photos come from. Each one must be opened."""


@dataclass(frozen=True)
class Sample:
    """A photo to train on, as the target among the other photos of its scene."""

    scene: Scene
    view: int
    depth: Depth | None = None
    """The photo's true depth, if the scene was generated."""


class Dataset(Protocol):
    """A source of training samples, in which each sample follows from its number."""

    def sample(self, number: int, scale: float) -> Sample:
        """The sample for the crop of this number, counted from 1, with its scene's photos resized by `scale`."""


class LazyDataset:
    """A data set that is not built until its first sample is asked for."""

    def __init__(self, build: Callable[[], Dataset]) -> None:
        self._built = cache(build)

    def sample(self, number: int, scale: float) -> Sample:
        return self._built().sample(number, scale)


class SingleSceneDataset:
    """Every photo of one scene, in a new order for each epoch."""

    def __init__(self, scene: Scene, plan: Plan) -> None:
        self._count, self._plan = len(scene), plan
        self._scene = lru_cache(1)(
            lambda scale: scene if scale == 1 else Scene(scene.capture.scaled(scale), scene.preset, scene.device)
        )

    def sample(self, number: int, scale: float) -> Sample:
        return Sample(self._scene(scale), self._plan.view(number, self._count))


@dataclass(frozen=True)
class MixedDataset:
    """Two data sets, evenly interleaved."""

    first: Dataset
    second: Dataset
    share: float
    """The share of the samples that come from the first."""

    def sample(self, number: int, scale: float) -> Sample:
        before, firsts = math.ceil((number - 1) * self.share), math.ceil(number * self.share)
        return self.first.sample(firsts, scale) if firsts > before else self.second.sample(number - firsts, scale)


class MultiSceneDataset:
    """Samples from many captures and from generated scenes, through a shuffle buffer.

    Each slot of the buffer holds some neighbouring photos of one capture, or a generated scene, and is refilled after
    a few crops. So memory does not grow with the number of captures.
    """

    def __init__(
        self, captures: Sequence[Capture], preset: Preset, recipe: Recipe, plan: Plan, device: torch.device
    ) -> None:
        self._captures, self._preset, self._recipe, self._plan, self._device = captures, preset, recipe, plan, device
        self._buffer: dict[int, tuple[tuple[int, float], Scene, list[Depth] | None]] = {}
        self._reported: set[str] = set()

    def sample(self, number: int, scale: float) -> Sample:
        cycle, slot = divmod(number - 1, _BUFFERED_SCENES)
        stagger = slot * _CROPS_PER_SCENE // _BUFFERED_SCENES  # The slots are then refilled at different times.
        refills, crop = divmod(cycle + stagger, _CROPS_PER_SCENE)
        if slot not in self._buffer or self._buffer[slot][0] != (refills, scale):
            rng = np.random.default_rng([self._plan.seed, 2, slot, refills])
            # The golden ratio spreads the generated slots evenly among the others.
            capture, depths = self._first_readable(rng, (slot * 0.618034) % 1 < self._recipe.procedural_share)
            scene = Scene(capture.scaled(scale), self._preset, self._device, CACHED_PIXELS // _BUFFERED_SCENES)
            self._buffer[slot] = (refills, scale), scene, depths
        _, scene, depths = self._buffer[slot]
        view = crop % len(scene)
        return Sample(scene, view, depths[view] if depths else None)

    def _first_readable(self, rng: np.random.Generator, generated: bool) -> tuple[Capture, list[Depth] | None]:
        """Draws until a capture can be read, since one broken capture among thousands must not end a long run."""
        for _ in range(_MAX_FAILURES):
            try:
                return self._draw(rng, generated)
            except UserError as error:
                if (message := str(error)) not in self._reported:
                    self._reported.add(message)
                    print(f"Skipping a capture. {message}")
        raise UserError(f"{_MAX_FAILURES} captures in a row could not be used. {message}")

    def _draw(self, rng: np.random.Generator, generated: bool) -> tuple[Capture, list[Depth] | None]:
        if generated:
            return random_capture(rng, self._textures(rng), _GENERATED_VIEWS, *_GENERATED_SIZE)
        capture = neighbourhood(self._captures[int(rng.integers(len(self._captures)))], _PHOTOS_PER_SCENE, rng)
        if len(capture.cameras) < 2:
            raise UserError(f"The capture of {capture.names[0]} has only one training photo.")
        for _ in capture.photos:  # An unreadable one is found now, while another capture can be drawn.
            pass
        return augmented(capture, rng) if self._recipe.varied else capture, None

    def _textures(self, rng: np.random.Generator) -> list[Photo]:
        captures = [self._captures[index] for index in rng.integers(len(self._captures), size=_TEXTURE_CAPTURES)]
        return [one.photos[rng.integers(len(one.photos))] for one in captures * (_TEXTURES // _TEXTURE_CAPTURES)]
