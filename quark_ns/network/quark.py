"""The whole network: it encodes the views, initialises the volume, and runs Update & Fuse for each row of a preset."""

from dataclasses import dataclass

import torch
from torch import nn

from quark_ns.network.attention import Fusion, Query, Updates
from quark_ns.network.batch import Batch, FeaturePyramid
from quark_ns.network.blocks import Collapse, ConvBlock, RmsNorm, ViewFeatures, Volume, upsampled, zero_parameters
from quark_ns.network.encoder import RAY_CHANNELS, Encoder, encode_rays
from quark_ns.network.precision import mixed_precision
from quark_ns.network.presets import Grid, Preset, Step
from quark_ns.network.prior.blending import Blending
from quark_ns.network.prior.cascade import DepthStage, LayerStage
from quark_ns.network.prior.cost_volume import DepthDistribution
from quark_ns.network.prior.sweep import PlaneSweep, SweepOutput
from quark_ns.network.reprojection import render_to_views
from quark_ns.rendering.ldm import LayeredDepthMap, Layers, banded_disparities, resize


@dataclass(frozen=True)
class Prediction:
    """The network's output for a batch."""

    ldm: LayeredDepthMap
    distributions: tuple[DepthDistribution, ...] = ()
    """Those of the sweep and the first cascade stage. The LDM passes them no gradient, so they have their own loss."""


class Quark(nn.Module):
    """Predicts a layered depth map (LDM) in the frustum of each target of a batch.

    In the paper's form, the LDM is decoded from the last volume. With the matching prior, the volume corrects a plane
    sweep instead, and two cascade stages and a blending network turn that into the LDM.
    """

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.preset, channels = preset, preset.channels
        self.encoder = Encoder(preset)
        self.ray_maps = nn.ModuleList(nn.Linear(RAY_CHANNELS, channels) for _ in self.encoder.levels)
        self.initial_volume = nn.Parameter(torch.randn(channels) * (0.1 if preset.prior else 1))
        self.steps = nn.ModuleList(
            UpdateAndFuse(preset, step, previous)
            for step, previous in zip(preset.steps, [None, *preset.steps[:-1]], strict=True)
        )
        if prior := preset.prior:
            self.sweep = PlaneSweep(preset, prior)
            self.depth_stage = DepthStage(prior)
            self.layer_stage = LayerStage(prior)
            self.blending = Blending(prior)
        else:
            self.geometry = Geometry(preset)
            self.blend = Query(channels, heads=1)

    @property
    def device(self) -> torch.device:
        return self.initial_volume.device

    def forward(self, batch: Batch) -> Prediction:
        views = self._with_rays(batch.features or self.encoder(batch.images), batch)
        sweep = self.sweep(batch.prior) if self.preset.prior else None
        volume = self.initial_volume.expand(len(batch.warps), self.preset.steps[0].layers, *batch.grid, -1)
        updates = None
        for step in self.steps:
            volume, step_updates = step(volume, views, batch, sweep)
            updates = step_updates or updates

        if sweep is None:
            assert updates is not None
            depth, alpha = self.geometry(volume)
            return Prediction(LayeredDepthMap(depth, alpha, updates.scores(self.blend(volume.float()))))
        coarse = self.sweep.corrected(sweep, volume)
        fine, features = self.depth_stage(batch.prior, coarse)
        layers = self.layer_stage(batch.prior, fine, features)
        blend = self.blending(batch.prior, batch.view_weights, layers)
        ldm = LayeredDepthMap(layers.disparities, layers.alpha_logits, blend, False, layers.sharpening)
        return Prediction(ldm, (coarse, fine))

    def _with_rays(self, pyramid: FeaturePyramid, batch: Batch) -> FeaturePyramid:
        """Joins γ to each level's features. It is computed at the coarsest level, and upsampled."""
        _, _, rows, columns, _ = pyramid[0].shape
        rays = encode_rays(batch.warps, batch.field_of_view, (rows, columns))
        return tuple(
            torch.cat([features, upsampled(ray_map(rays).to(features), features.shape[2:4])], -1)
            for features, ray_map in zip(pyramid, self.ray_maps, strict=True)
        )


class Geometry(nn.Module):
    """Decodes the depth and alpha logits, V·W_d and V·W_σ. With the prior they are residuals, and start at zero."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.norm = RmsNorm()
        self.linear = nn.Linear(preset.channels, 2)
        if preset.prior:
            zero_parameters(self.linear)

    def forward(self, volume: Volume) -> tuple[Layers, Layers]:
        return self.linear(self.norm(volume.float())).unbind(-1)


class UpdateAndFuse(nn.Module):
    """One row of the preset's table. The first has no layers to render yet, so it back-projects onto flat ones."""

    def __init__(self, preset: Preset, step: Step, previous: Step | None) -> None:
        super().__init__()
        channels = preset.channels
        self.level = step.zoom.bit_length() - 1
        self.upsampling = step.zoom // (previous or step).zoom
        self.collapse = Collapse(channels) if previous and step.layers < previous.layers else nn.Identity()
        self.geometry = Geometry(preset) if previous and step.reads_views else None
        renders = self.geometry is not None and preset.renders
        self.appearance = nn.Sequential(RmsNorm(), nn.Linear(channels, channels), nn.Sigmoid()) if renders else None
        inputs = 2 * channels + renders * (channels + 1)
        self.update = nn.Sequential(nn.Linear(inputs, channels)) if step.reads_views else None
        if previous and self.update is not None:
            self.update.append(ConvBlock(channels))
        if preset.prior:
            self.cost_features = nn.Linear(channels * preset.steps[0].layers // step.layers, channels)
        self.fusion = Fusion(channels, step.blocks, preset.attends)

    def forward(
        self, volume: Volume, views: FeaturePyramid, batch: Batch, sweep: SweepOutput | None
    ) -> tuple[Volume, Updates | None]:
        with mixed_precision(volume.device):
            volume = self.collapse(volume)
        _, layers, rows, columns, _ = volume.shape
        grid = rows * self.upsampling, columns * self.upsampling
        updates = self._updates(volume, views[self.level], batch, sweep, grid) if self.update is not None else None
        with mixed_precision(volume.device):
            volume = upsampled(volume, grid)
            if sweep is not None:
                costs = self.cost_features(sweep.features(layers, self.level, grid))
                volume = costs + volume.to(costs)
            return self.fusion(volume.contiguous(), updates), updates

    def _updates(
        self, volume: Volume, inputs: ViewFeatures, batch: Batch, sweep: SweepOutput | None, grid: Grid
    ) -> Updates:
        """The Update half of the step: it renders the layers into each view, and runs a small CNN there."""
        assert self.update is not None
        size, layers, rows, columns, _ = volume.shape
        depth = batch.warps.new_zeros(size, layers, *grid)
        if self.geometry is not None:
            depth, alpha = self.geometry(volume)
            if sweep is not None:
                prior_depth, prior_alpha = sweep.layer_logits(layers, (rows, columns))
                depth, alpha = depth + prior_depth, alpha + prior_alpha
            if self.appearance is not None:
                coarse = inputs.shape[2] // self.upsampling, inputs.shape[3] // self.upsampling
                decoded = self.appearance(volume.float()), alpha.sigmoid(), banded_disparities(depth)
                rendered = render_to_views(*decoded, batch.warps, coarse).to(inputs)
                inputs = torch.cat([upsampled(rendered, inputs.shape[2:4]), inputs], -1)
            depth = resize(depth, grid)
        with mixed_precision(volume.device):
            features = self.update(inputs)
        return Updates(features, batch.warps, banded_disparities(depth), batch.view_weights.log())
