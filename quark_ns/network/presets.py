"""The presets: tables of the sizes and blocks of each step, from which the network is built."""

import math
from dataclasses import dataclass, replace
from typing import Literal

Grid = tuple[int, int]
"""Rows and columns."""
PresetName = Literal["small", "paper", "paper-plus"]

SCALE_PENALTY = 0.25
"""In radians: the ray angle that counts against a view as much as being e times nearer or farther than the target."""


@dataclass(frozen=True)
class Step:
    """One row of the paper's table. It collapses layers if it has fewer than the step before."""

    layers: int
    zoom: int
    """The size of its volume and of its features, in multiples of the first step's."""
    blocks: str
    """An: attention with n heads. C: a convolutional block. L: a block across neighbouring layers, which is ours."""

    @property
    def reads_views(self) -> bool:
        """Whether it has an Update half, which only attention blocks need."""
        return "A" in self.blocks


@dataclass(frozen=True)
class Prior:
    """The sizes of the matching prior."""

    planes: int
    """The depths of the plane sweep."""
    zoom: int
    """The size of the sweep's grid, in multiples of the first step's. Each of the two cascade stages doubles it."""
    hypotheses: int = 16
    """The depth hypotheses of the first cascade stage, at each cell."""
    layers: int = 4
    """Those of the second stage, which become the LDM's layers."""
    channels: tuple[int, int, int] = (48, 32, 16)
    """The feature channels of the two stages, and of the blending network."""


@dataclass(frozen=True)
class Preset:
    """One architecture of the network."""

    name: PresetName
    steps: tuple[Step, ...]
    """The first initialises. The others update and fuse."""
    channels: int
    volume: Grid
    """The size of the first step's layers, for a large image. Other aspect ratios keep its pixel count."""
    features: Grid
    """The same for the coarsest image features."""
    cell: int
    """The least width, in pixels, of a cell of the first step. Small images get smaller grids."""
    prior: Prior | None = None
    renders: bool = True
    """Whether an update sees the layers rendered into its view: the paper's render-and-refine."""
    attends: bool = True
    """Whether attention weighs the views. If not, it takes their mean."""

    @property
    def title(self) -> str:
        """What checkpoints and files of weights call it."""
        return f"{self.name}, {'with' if self.prior else 'without'} the matching prior"

    @property
    def layers(self) -> int:
        """The number of layers in the LDM."""
        return self.prior.layers if self.prior else self.steps[-1].layers

    @property
    def feature_zoom(self) -> int:
        """The size of the finest image features, in multiples of the coarsest."""
        return max(step.zoom for step in self.steps if step.reads_views)

    def volume_grid(self, width: int, height: int) -> Grid:
        """The first step's grid for a target of this size in pixels."""
        return self._grid(width, height, self.volume)

    def feature_grid(self, width: int, height: int) -> Grid:
        """The coarsest features' grid for a photo of this size in pixels."""
        return self._grid(width, height, self.features)

    @property
    def input_zoom(self) -> int:
        """The size of the images that the encoder reads, in multiples of the coarsest features."""
        return 2 * self.feature_zoom

    def _grid(self, width: int, height: int, largest: Grid) -> Grid:
        cell = max(self.cell, math.sqrt(width * height / math.prod(largest)))
        return max(1, round(height / cell)), max(1, round(width / cell))


def _paper_steps(layers: int) -> tuple[Step, ...]:
    return (
        Step(layers, 1, "A4 C C " * 3),
        Step(layers, 1, "A4 C C " * 3),
        Step(layers, 2, "A4 C C " * 3),
        Step(layers, 2, "A4 C " * 2),
        Step(layers // 2, 4, "A2 C " * 2),
        Step(layers // 4, 8, "A1 C " * 2),
    )


PRESETS: dict[PresetName, Preset] = {
    "small": Preset(
        "small",
        (Step(16, 1, "A2 C L C L"), Step(16, 2, "A1 C L"), Step(8, 4, "L C")),
        channels=32,
        volume=(18, 32),
        features=(18, 32),
        cell=32,
        prior=Prior(planes=96, zoom=4),
    ),
    "paper": Preset("paper", _paper_steps(24), channels=32, volume=(36, 64), features=(36, 60), cell=8),
    "paper-plus": Preset("paper-plus", _paper_steps(32), channels=32, volume=(54, 96), features=(54, 90), cell=8),
}


def preset_for(name: PresetName, matching_prior: bool) -> Preset:
    """The named preset, with the matching prior added or removed."""
    preset = PRESETS[name]
    if matching_prior:
        return replace(preset, prior=preset.prior or Prior(planes=96, zoom=2))
    *earlier, last = preset.steps  # The blend logits are then the scores of the last step's views.
    return replace(
        preset, prior=None, steps=(*earlier, last if last.reads_views else replace(last, blocks=f"A1 {last.blocks}"))
    )


BY_TITLE = {preset.title: preset for name in PRESETS for preset in (preset_for(name, True), preset_for(name, False))}
"""Every network that the flags can ask for."""
