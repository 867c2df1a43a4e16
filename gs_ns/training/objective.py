"""What one training photo asks of the Gaussians, and of its own corrections."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster import render_with_backward
from gs_ns.raster.contract import Gradients, Options
from gs_ns.recipe import Recipe
from gs_ns.training.corrections.colours import Colours
from gs_ns.training.corrections.poses import Poses
from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.depth import check_depths
from ns_common.capture.photo import Photo
from ns_common.capture.photo_cache import PhotoCache
from ns_common.image.photometric import photometric_loss
from ns_common.native.memory import spare_bytes
from ns_common.native.workspace import Workspace
from ns_common.rendering import Rendering

_RATIO_WEIGHT, _RATIO_EVERY = 0.1, 10
_PHOTOS_SHARE_OF_GPU, _SHRUNK_PHOTOS_BYTES = 0.25, 2e8


@dataclass(frozen=True)
class Demand:
    camera: Camera
    loss: Tensor
    gradients: Gradients
    corrections: dict[str, Tensor]
    """For each of the objective's, the `reported` numbers that its `update` takes."""


class Objective:
    def __init__(self, capture: Capture, recipe: Recipe, options: Options, device: torch.device) -> None:
        if recipe.depth_loss_mult:
            check_depths(capture)
        self._capture, self._recipe, self._device, self._workspace = capture, recipe, device, Workspace()
        refines = recipe.camera_optimizer.mode != "off"
        self._options = replace(options, with_depth=recipe.depth_loss_mult > 0, camera_gradient=refines)
        self.poses = Poses(capture, recipe.camera_optimizer) if refines else None
        self.colours = Colours(len(capture.cameras), recipe.grid_shape, device) if recipe.use_bilateral_grid else None
        self._photos = PhotoCache(
            _SHRUNK_PHOTOS_BYTES if device.type == "cpu" else _PHOTOS_SHARE_OF_GPU * spare_bytes(device)
        )

    @property
    def corrections(self) -> dict[str, Poses | Colours]:
        return {name: one for name, one in (("poses", self.poses), ("colours", self.colours)) if one is not None}

    def __call__(self, gaussians: Gaussians, view: int, step: int, rng: np.random.Generator) -> Demand:
        """The result lasts until the next call."""
        recipe = self._recipe
        camera = self._capture.cameras[view].scaled(recipe.scale_at(step))
        photo, background = self._photo(view, camera), recipe.background
        if photo.has_alpha or recipe.background_color == "random":
            background = (rng.random(), rng.random(), rng.random())
        camera = self.poses.corrected(camera, view) if self.poses else camera
        absolute = recipe.use_absgrad and step < recipe.stop_split_at
        options = replace(self._options, absolute_screen_gradient=absolute)
        rendering, backward = render_with_backward(gaussians, camera, background, options, self._workspace)

        image, undo = (
            self.colours.corrected(rendering.colour, view, photo, background)
            if self.colours
            else (rendering.colour, None)
        )
        loss = photometric_loss(image, photo, background, recipe.ssim_lambda, self._workspace)
        value, d_colour, d_depth, corrections = loss.value, loss.gradient, None, {}
        if undo:
            d_colour, corrections["colours"] = undo(d_colour)
        if recipe.depth_loss_mult and (measured := self._capture.depths[view]) is not None:
            error, d_depth = depth_error(rendering, measured.to(self._device, non_blocking=True), photo)
            value, d_depth = value + recipe.depth_loss_mult * error, recipe.depth_loss_mult * d_depth

        gradients = backward(d_colour, None, d_depth)
        if gradients.camera is not None:
            corrections["poses"] = gradients.camera
        if recipe.use_scale_regularization and step % _RATIO_EVERY == 0:
            logs = gaussians.log_scales if gradients.rows is None else gaussians.log_scales[gradients.rows]
            slope = ratio_gradient(logs, recipe.max_gauss_ratio)
            gradients.parameters.log_scales.add_(slope, alpha=_RATIO_WEIGHT / len(gaussians))
        return Demand(camera, value, gradients, corrections)

    def _photo(self, view: int, camera: Camera) -> Photo:
        """A GPU keeps its photos as bytes. The host's full-size ones are the capture's to keep."""
        if self._device.type == "cpu" and camera.width == self._capture.cameras[view].width:
            return self._capture.photos[view]
        size = camera.width, camera.height
        return self._photos.get((view, size), lambda: self._capture.photos[view].resized(*size).to(self._device))


def depth_error(rendering: Rendering, measured: Tensor, photo: Photo) -> tuple[Tensor, Tensor]:
    """The mean relative error where depth was measured, and its gradient."""
    measured = F.interpolate(measured[None, None], rendering.depth.shape, mode="nearest-exact")[0, 0]
    known = (measured > 0) if photo.mask is None else (measured > 0) & photo.mask
    weights = (1 / measured).where(known, 0) / known.sum().clamp(min=1)
    excess = rendering.depth - measured
    return (excess.abs() * weights).sum(), excess.sign() * weights


def ratio_gradient(log_scales: Tensor, allowed: float) -> Tensor:
    """Of the sum of the ratios of longest axis to shortest, as far as they exceed `allowed`."""
    (longest, long_axis), (shortest, short_axis) = log_scales.max(1, keepdim=True), log_scales.min(1, keepdim=True)
    ratio = (longest - shortest).exp()
    ratio = ratio.where(ratio > allowed, 0)
    return torch.zeros_like(log_scales).scatter_add_(1, long_axis, ratio).scatter_add_(1, short_axis, -ratio)
