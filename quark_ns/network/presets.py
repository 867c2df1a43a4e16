"""The tables that drive the network."""

import math
from dataclasses import dataclass
from typing import Literal

from ns_common.camera import Camera

Grid = tuple[int, int]
"""Rows and columns."""


@dataclass(frozen=True)
class Step:
    """One row of the paper's table. It collapses layers if it has fewer than the step before."""

    layers: int
    zoom: int
    """The size of its volume and of its features, in multiples of the first step's."""
    blocks: str
    """An: attention with n heads. C: a convolutional block. L: a block across neighbouring layers, which is ours."""


@dataclass(frozen=True)
class Prior:
    planes: int
    zoom: int
    """The size of the sweep, and so of the LDM."""


@dataclass(frozen=True)
class Preset:
    steps: tuple[Step, ...]
    """The first initialises. The others update and fuse."""
    channels: int
    volume: Grid
    """The first step's layer, for a large image. Other aspect ratios keep its pixel count."""
    features: Grid
    cell: int
    """The least width, in pixels, of a cell of the first step. Small images get smaller grids."""
    prior: Prior | None = None

    def volume_grid(self, camera: Camera) -> Grid:
        return self._grid(camera, self.volume)

    def feature_grid(self, camera: Camera) -> Grid:
        return self._grid(camera, self.features)

    @property
    def input_zoom(self) -> int:
        """The size of the photos that the encoder reads."""
        return 2 * self.steps[-1].zoom

    @property
    def reduced_zoom(self) -> int:
        return max(self.input_zoom, self.prior.zoom if self.prior else 0)

    def _grid(self, camera: Camera, largest: Grid) -> Grid:
        cell = max(self.cell, math.sqrt(camera.width * camera.height / math.prod(largest)))
        return max(1, round(camera.height / cell)), max(1, round(camera.width / cell))


def _paper_steps(layers: int) -> tuple[Step, ...]:
    return (
        Step(layers, 1, "A4 C C " * 3),
        Step(layers, 1, "A4 C C " * 3),
        Step(layers, 2, "A4 C C " * 3),
        Step(layers, 2, "A4 C " * 2),
        Step(layers // 2, 4, "A2 C " * 2),
        Step(layers // 4, 8, "A1 C " * 2),
    )


PresetName = Literal["small", "paper", "paper-plus"]

PRESETS: dict[PresetName, Preset] = {
    "small": Preset(
        (Step(12, 1, "A2 C L"), Step(12, 1, "A2 C L C"), Step(6, 2, "A1 C L C")),
        channels=16,
        volume=(36, 64),
        features=(36, 64),
        cell=16,
        prior=Prior(planes=48, zoom=8),
    ),
    "paper": Preset(_paper_steps(24), channels=32, volume=(36, 64), features=(36, 60), cell=8),
    "paper-plus": Preset(_paper_steps(32), channels=32, volume=(54, 96), features=(54, 90), cell=8),
}

PAPER_PRIOR = Prior(planes=96, zoom=8)
"""For the paper's networks, if a user turns the prior on."""
