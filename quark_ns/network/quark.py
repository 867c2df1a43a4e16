"""The network: a learned start, then Update & Fuse for each row of a preset's table."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from quark_ns.network.attention import Fusion, Query, Updates
from quark_ns.network.blending import Blending
from quark_ns.network.blocks import (
    Collapse,
    ConvBlock,
    Norm,
    Volume,
    enlarged,
    zeroed,
)
from quark_ns.network.encoder import RAY_CHANNELS, Encoder, Pyramid, encode_rays
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import Grid, Preset, Step
from quark_ns.network.prior import Belief
from quark_ns.network.refinement import Layering, Narrowing
from quark_ns.network.reprojection import Warps, render_to_views
from quark_ns.network.sweep import Evidence, Sweep
from quark_ns.rendering.cuda_graphs import fed
from quark_ns.rendering.ldm import LayeredDepthMap, Layers, positions, resize
from quark_ns.sources.source_views import SourceViews


@dataclass(frozen=True)
class Encoded:
    """The sources' features, and the part of each view that they cover."""

    pyramid: Pyramid
    warps: Warps


@dataclass(frozen=True)
class Estimate:
    ldm: LayeredDepthMap
    beliefs: tuple[Belief, ...] = ()
    """The depths on the way to it. No gradient reaches them from the LDM, so they need a loss of their own."""


class Quark(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.preset, channels = preset, preset.channels
        self.encoder = Encoder(preset)
        self.ray_maps = nn.ModuleList(nn.Linear(RAY_CHANNELS, channels) for _ in self.encoder.levels)
        self.start = nn.Parameter(torch.randn(channels) * (0.1 if preset.prior else 1))
        self.steps = nn.ModuleList(
            map(UpdateAndFuse, [preset] * len(preset.steps), preset.steps, [None, *preset.steps])
        )
        if prior := preset.prior:
            self.sweep, self.narrowing = Sweep(preset, prior), Narrowing(prior)
            self.layering, self.blending = Layering(prior), Blending(prior)
        else:
            self.geometry, self.blend = Geometry(preset), Query(channels, heads=1)

    def forward(self, sources: SourceViews, encoded: Encoded, grid: Grid) -> Estimate:
        """The LDM of the sources' frustum, whose first step has `grid` cells."""
        evidence = self.sweep(sources, grid) if self.preset.prior else None
        views = self._with_rays(encoded, fed(sources, lambda own: own.frustum.camera.field))
        log_fades = fed(sources, lambda own: own.fades).log()
        volume, updates = self.start.expand(self.preset.steps[0].layers, *grid, -1), None
        for step in self.steps:
            volume, looked = step(volume, Encoded(views, encoded.warps), log_fades, evidence)
            updates = looked or updates

        if evidence is None:
            depth, alpha = self.geometry(volume)
            assert updates is not None
            blend = updates.scores(self.blend(volume.float()))
            return Estimate(LayeredDepthMap(depth, alpha, blend))
        swept = self.sweep.corrected(evidence, volume)
        narrowed, features = self.narrowing(sources, swept)
        surface = self.layering(sources, narrowed, features)
        blend = self.blending(sources, surface)
        ldm = LayeredDepthMap(surface.positions, surface.alpha_logits, blend, banded=False, focus=surface.focus)
        return Estimate(ldm, (swept, narrowed))

    def _with_rays(self, encoded: Encoded, field: Tensor) -> Pyramid:
        """Each level's features, beside γ."""
        _, rows, columns, _ = encoded.pyramid[0].shape
        rays = encode_rays(encoded.warps, field, (rows, columns))
        return [
            torch.cat([features, enlarged(ray_map(rays).to(features), features.shape[1:3])], -1)
            for features, ray_map in zip(encoded.pyramid, self.ray_maps, strict=True)
        ]


class Geometry(nn.Module):
    """V·W_d and V·W_σ. With the prior they are residuals, and start at zero."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.norm, self.linear = Norm(), nn.Linear(preset.channels, 2)
        if preset.prior:
            zeroed(self.linear)

    def forward(self, volume: Volume) -> tuple[Layers, Layers]:
        return self.linear(self.norm(volume.float())).unbind(-1)


class UpdateAndFuse(nn.Module):
    """One row of the table. The first has no layers to render yet, so it back-projects onto flat ones."""

    def __init__(self, preset: Preset, step: Step, previous: Step | None) -> None:
        super().__init__()
        channels = preset.channels
        self.level, self.growth = step.zoom.bit_length() - 1, step.zoom // (previous or step).zoom
        self.collapse = Collapse(channels) if previous and step.layers < previous.layers else nn.Identity()
        self.geometry = Geometry(preset) if previous and step.looks else None
        renders = self.geometry is not None and preset.renders
        self.appearance = nn.Sequential(Norm(), nn.Linear(channels, channels), nn.Sigmoid()) if renders else None
        self.update = (
            nn.Sequential(nn.Linear(2 * channels + renders * (channels + 1), channels)) if step.looks else None
        )
        if previous and self.update is not None:
            self.update.append(ConvBlock(channels))
        if preset.prior:
            self.evidence = nn.Linear(channels * preset.steps[0].layers // step.layers, channels)
        self.fusion = Fusion(channels, step.blocks, preset.attends)

    def forward(
        self, volume: Volume, views: Encoded, log_fades: Tensor, evidence: Evidence | None
    ) -> tuple[Volume, Updates | None]:
        with mixed_precision(volume.device):
            volume = self.collapse(volume)
        layers, rows, columns, _ = volume.shape
        grid = rows * self.growth, columns * self.growth
        updates = None
        if self.update is not None:
            answers, depths = self._look(self.update, volume, views, evidence, grid)
            updates = Updates(answers, views.warps, depths, log_fades)
        with mixed_precision(volume.device):
            volume = enlarged(volume, grid)
            if evidence is not None:
                heard = self.evidence(evidence.at(layers, self.level, grid))
                volume = heard + volume.to(heard)
            return self.fusion(volume.contiguous(), updates), updates

    def _look(
        self, update: nn.Module, volume: Volume, views: Encoded, evidence: Evidence | None, grid: Grid
    ) -> tuple[Volume, Layers]:
        """The views' answers to the layers as they stand, and the positions at which the voxels read them."""
        inputs, depth = views.pyramid[self.level], views.warps.new_zeros(len(volume), *grid)
        if self.geometry is not None:
            depth, alpha = self.geometry(volume)
            if evidence is not None:
                matched_depth, matched_alpha = evidence.layer_logits(len(volume), (volume.shape[1], volume.shape[2]))
                depth, alpha = depth + matched_depth, alpha + matched_alpha
            if self.appearance is not None:
                coarse = inputs.shape[1] // self.growth, inputs.shape[2] // self.growth
                layers = self.appearance(volume.float()), alpha.sigmoid(), positions(depth)
                rendered = render_to_views(*layers, views.warps, coarse).to(inputs)
                inputs = torch.cat([enlarged(rendered, inputs.shape[1:3]), inputs], -1)
            depth = resize(depth[None], grid)[0]
        with mixed_precision(volume.device):
            answers = update(inputs)
        return answers, positions(depth)
