"""The network: a learned start, then Update & Fuse for each row of a preset's table."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ns_common.camera import Camera
from quark_ns.ldm import LayeredDepthMap, Layers, positions, resize
from quark_ns.network import prior
from quark_ns.network.blocks import (
    Collapse,
    ConvBlock,
    Fusion,
    Scores,
    Updates,
    Volume,
    as_images,
    as_volume,
    norm,
    zeroed,
)
from quark_ns.network.encoder import RAY_CHANNELS, Encoder, Pyramid, encode_rays
from quark_ns.network.presets import Grid, Preset, Step
from quark_ns.network.prior import Matches
from quark_ns.network.reprojection import Warps, back_project, render_to_views
from quark_ns.sources import SourceViews


@dataclass(frozen=True)
class Encoded:
    """The sources' features, and the part of each view that they cover."""

    pyramid: Pyramid
    warps: Warps


class Quark(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.preset, channels = preset, preset.channels
        self.encoder = Encoder(preset)
        self.ray_maps = nn.ModuleList(nn.Linear(RAY_CHANNELS, channels) for _ in self.encoder.levels)
        self.start = nn.Parameter(torch.randn(channels))
        self.steps = nn.ModuleList(
            map(UpdateAndFuse, [preset] * len(preset.steps), preset.steps, [None, *preset.steps])
        )
        self.geometry = Geometry(preset)
        self.blend = Scores(channels, heads=1)
        if preset.prior:
            zeroed(self.blend.query)
            planes = preset.prior.planes // preset.steps[-1].layers
            self.planes = nn.Sequential(norm(channels), zeroed(nn.Linear(channels, planes, bias=False)))

    def forward(self, sources: SourceViews, encoded: Encoded, grid: Grid) -> LayeredDepthMap:
        """The LDM of the sources' frustum, whose first step has `grid` cells."""
        preset = self.preset
        matches = prior.match(sources, preset.prior, grid, preset.steps[-1].zoom) if preset.prior else None
        views = self._with_rays(encoded, sources.frustum.camera)
        volume = self.start.expand(preset.steps[0].layers, *grid, -1)
        for step in self.steps:
            volume, updates = step(volume, views, encoded.warps, matches)

        depth, alpha = self.geometry(volume)
        blend = self.blend(volume, updates).view(-1, *depth.shape).transpose(0, 1)
        if matches is None:
            return LayeredDepthMap(depth, alpha, blend)
        size = matches.logits.shape[:2]
        correction = self.planes(volume).permute(1, 2, 0, 3).flatten(2)
        logits = as_volume(resize(as_images(correction[None]), size))[0].add_(matches.logits)
        matched = prior.to_layers(logits.softmax(-1), len(volume))
        depth, alpha = (
            own + resize(residual[None], size)[0] for own, residual in zip(matched, (depth, alpha), strict=True)
        )
        return LayeredDepthMap(depth, alpha, prior.blend_logits(sources, depth, blend.contiguous()))

    def _with_rays(self, encoded: Encoded, target: Camera) -> Pyramid:
        """Each level's features, beside γ."""
        _, rows, columns, _ = encoded.pyramid[0].shape
        rays = encode_rays(encoded.warps, target, (rows, columns))
        return [
            torch.cat([features, _enlarged(ray_map(rays), features.shape[1:3])], -1)
            for features, ray_map in zip(encoded.pyramid, self.ray_maps, strict=True)
        ]


class Geometry(nn.Module):
    """V·W_d and V·W_σ. With the prior they are residuals, and start at zero."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.norm, self.linear = norm(preset.channels), nn.Linear(preset.channels, 2)
        if preset.prior:
            zeroed(self.linear)

    def forward(self, volume: Volume) -> tuple[Layers, Layers]:
        return self.linear(self.norm(volume)).unbind(-1)


class UpdateAndFuse(nn.Module):
    """One row of the table. The first has no layers to render yet, so it back-projects onto flat ones."""

    def __init__(self, preset: Preset, step: Step, previous: Step | None) -> None:
        super().__init__()
        channels = preset.channels
        self.level, self.growth = step.zoom.bit_length() - 1, step.zoom // (previous or step).zoom
        self.collapse = Collapse(channels) if previous and step.layers < previous.layers else nn.Identity()
        self.geometry = Geometry(preset) if previous else None
        if previous:
            self.appearance = nn.Sequential(norm(channels), nn.Linear(channels, channels), nn.Sigmoid())
            self.update: nn.Module = nn.Sequential(nn.Linear(3 * channels + 1, channels), ConvBlock(channels))
        else:
            self.update = nn.Linear(2 * channels, channels)
        if preset.prior:
            self.evidence = nn.Linear(prior.EVIDENCE_PER_PLANE * preset.prior.planes // step.layers, channels)
        self.fusion = Fusion(channels, step.blocks)

    def forward(self, volume: Volume, views: Pyramid, warps: Warps, matches: Matches | None) -> tuple[Volume, Updates]:
        volume, inputs = self.collapse(volume), views[self.level]
        layers, rows, columns, _ = volume.shape
        grid = rows * self.growth, columns * self.growth
        if self.geometry is None:
            depth = volume.new_zeros(layers, *grid)
        else:
            depth, alpha = self.geometry(volume)
            if matches is not None:
                matched_depth, matched_alpha = matches.layer_logits(layers, (rows, columns))
                depth, alpha = depth + matched_depth, alpha + matched_alpha
            coarse = inputs.shape[1] // self.growth, inputs.shape[2] // self.growth
            rendered = render_to_views(self.appearance(volume), alpha.sigmoid(), positions(depth), warps, coarse)
            inputs = torch.cat([_enlarged(rendered, inputs.shape[1:3]), inputs], -1)
            volume, depth = _enlarged(volume, grid), resize(depth[None], grid)[0]

        updates = back_project(as_images(self.update(inputs)), warps, positions(depth))
        if matches is not None:
            volume = volume + self.evidence(matches.evidence(layers, grid))
        return self.fusion(volume.contiguous(), updates), updates


def _enlarged(volume: Tensor, size: tuple[int, ...]) -> Tensor:
    return as_volume(resize(as_images(volume), size))
