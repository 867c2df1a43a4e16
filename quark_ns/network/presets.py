"""The tables that drive the network."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from ns_common.camera import Camera

Grid = tuple[int, int]
"""Rows and columns."""
PresetName = Literal["small", "paper", "paper-plus"]


@dataclass(frozen=True)
class Step:
    """One row of the paper's table. It collapses layers if it has fewer than the step before."""

    layers: int
    zoom: int
    """The size of its volume and of its features, in multiples of the first step's."""
    blocks: str
    """An: attention with n heads. C: a convolutional block. L: a block across neighbouring layers, which is ours."""

    @property
    def looks(self) -> bool:
        """Whether it consults the views."""
        return "A" in self.blocks


@dataclass(frozen=True)
class Prior:
    planes: int
    zoom: int
    """The size of the sweep. The two refinements each double it."""
    hypotheses: int = 16
    """The depths that the first refinement tries at each cell."""
    layers: int = 4
    """Those that the second tries, which become the LDM's layers."""
    channels: tuple[int, int, int] = (48, 32, 16)
    """Of the two refinements, and of the network that blends the views."""


@dataclass(frozen=True)
class Preset:
    name: PresetName
    steps: tuple[Step, ...]
    """The first initialises. The others update and fuse."""
    channels: int
    volume: Grid
    """The first step's layer, for a large image. Other aspect ratios keep its pixel count."""
    features: Grid
    cell: int
    """The least width, in pixels, of a cell of the first step. Small images get smaller grids."""
    prior: Prior | None = None
    renders: bool = True
    """Whether an update sees the layers as rendered into its view."""
    attends: bool = True
    """Whether attention weighs the views. If not, it takes their mean."""

    @property
    def title(self) -> str:
        """What checkpoints and files of weights call it."""
        return f"{self.name}, {'with' if self.prior else 'without'} the matching prior"

    @property
    def layers(self) -> int:
        return self.prior.layers if self.prior else self.steps[-1].layers

    @property
    def feature_zoom(self) -> int:
        return max(step.zoom for step in self.steps if step.looks)

    def volume_grid(self, camera: Camera) -> Grid:
        return self._grid(camera, self.volume)

    def feature_grid(self, camera: Camera) -> Grid:
        return self._grid(camera, self.features)

    @property
    def input_zoom(self) -> int:
        """The size of the photos that the encoder reads."""
        return 2 * self.feature_zoom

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
    preset = PRESETS[name]
    if matching_prior:
        return replace(preset, prior=preset.prior or Prior(planes=96, zoom=2))
    *earlier, last = preset.steps  # The blend logits are then the scores of the last step's views.
    return replace(
        preset, prior=None, steps=(*earlier, last if last.looks else replace(last, blocks=f"A1 {last.blocks}"))
    )


BY_TITLE = {preset.title: preset for name in PRESETS for preset in (preset_for(name, True), preset_for(name, False))}
"""Every network that the flags can ask for."""
