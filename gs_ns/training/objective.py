"""The loss of one training view (equation 7, and the optional terms), and its gradients."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster import render_with_backward
from gs_ns.raster.contract import Gradients, Options
from gs_ns.recipe import Recipe
from gs_ns.training.corrections.colours import BilateralGrids
from gs_ns.training.corrections.poses import PoseCorrections
from ns_common.camera import Camera
from ns_common.capture import Capture
from ns_common.capture.depth import check_depths
from ns_common.capture.photo import Photo
from ns_common.capture.photo_cache import PhotoCache
from ns_common.image.photometric import photometric_loss
from ns_common.native.memory import spare_bytes
from ns_common.native.workspace import Workspace
from ns_common.rendering import Rendering

_SCALE_PENALTY_WEIGHT = 0.1
"""The weight of the scale regularisation in the loss, as in splatfacto."""
_SCALE_PENALTY_EVERY = 10
"""The steps between one use of the scale regularisation and the next, as in splatfacto."""
_PHOTOS_SHARE_OF_GPU = 0.25
"""The share of a GPU's free memory in which photos are kept. The rest is for the Gaussians."""
_SHRUNK_PHOTOS_BYTES = 2e8
"""The host memory in which downscaled photos are kept. The capture itself caches those of full size."""


@dataclass(frozen=True)
class ViewLoss:
    """One view's loss, and its gradients."""

    camera: Camera
    """The camera that the view was drawn with, after any downscaling and pose correction."""
    loss: Tensor
    gradients: Gradients
    corrections: dict[str, Tensor]
    """For each per-photo correction, the gradient that its `update` takes."""


class Objective:
    """Compares a view with its training photo. It owns the corrections that are learned for each photo."""

    def __init__(self, capture: Capture, recipe: Recipe, options: Options, device: torch.device) -> None:
        if recipe.depth_loss_mult:
            check_depths(capture)
        self._capture, self._recipe, self._device, self._workspace = capture, recipe, device, Workspace()
        refines = recipe.camera_optimizer.mode != "off"
        self._options = replace(options, with_depth=recipe.depth_loss_mult > 0, camera_gradient=refines)
        self.poses = PoseCorrections(capture, recipe.camera_optimizer) if refines else None
        photos = len(capture.cameras)
        self.colours = BilateralGrids(photos, recipe.grid_shape, device) if recipe.use_bilateral_grid else None
        self._photos = PhotoCache(
            _SHRUNK_PHOTOS_BYTES if device.type == "cpu" else _PHOTOS_SHARE_OF_GPU * spare_bytes(device)
        )

    @property
    def corrections(self) -> dict[str, PoseCorrections | BilateralGrids]:
        """The corrections that are in use, by the names under which they are stored."""
        return {name: one for name, one in (("poses", self.poses), ("colours", self.colours)) if one is not None}

    def __call__(self, gaussians: Gaussians, view: int, step: int, rng: np.random.Generator) -> ViewLoss:
        """Draws a training view, and returns its loss and gradients. They are valid until the next call."""
        recipe = self._recipe
        camera = self._capture.cameras[view].scaled(recipe.scale_at(step))
        photo, background = self._photo(view, camera), recipe.background
        if photo.has_alpha or recipe.background_color == "random":
            background = (rng.random(), rng.random(), rng.random())
        camera = self.poses.corrected(camera, view) if self.poses else camera
        absolute = recipe.use_absgrad and step < recipe.stop_split_at
        options = replace(self._options, absolute_screen_gradient=absolute)
        rendering, backward = render_with_backward(gaussians, camera, background, options, self._workspace)

        image, grid_backward = rendering.colour, None
        if self.colours:
            image, grid_backward = self.colours.corrected(image, view, photo, background)
        loss = photometric_loss(image, photo, background, recipe.ssim_lambda, self._workspace)
        value, d_colour, d_depth, corrections = loss.value, loss.gradient, None, {}
        if grid_backward:
            d_colour, corrections["colours"] = grid_backward(d_colour)
        if recipe.depth_loss_mult and (measured := self._capture.depths[view]) is not None:
            error, d_depth = depth_error(rendering, measured.to(self._device, non_blocking=True), photo)
            value, d_depth = value + recipe.depth_loss_mult * error, recipe.depth_loss_mult * d_depth

        gradients = backward(d_colour, None, d_depth)
        if gradients.camera is not None:
            corrections["poses"] = gradients.camera
        if recipe.use_scale_regularization and step % _SCALE_PENALTY_EVERY == 0:
            logs = gaussians.log_scales if gradients.rows is None else gaussians.log_scales[gradients.rows]
            slope = ratio_gradient(logs, recipe.max_gauss_ratio)
            gradients.parameters.log_scales.add_(slope, alpha=_SCALE_PENALTY_WEIGHT / len(gaussians))
        return ViewLoss(camera, value, gradients, corrections)

    def _photo(self, view: int, camera: Camera) -> Photo:
        """The view's photo at the camera's size, on the device."""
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
    """The gradient of the sum of each Gaussian's ratio of longest axis to shortest, where that exceeds `allowed`."""
    (longest, long_axis), (shortest, short_axis) = log_scales.max(1, keepdim=True), log_scales.min(1, keepdim=True)
    ratio = (longest - shortest).exp()
    ratio = ratio.where(ratio > allowed, 0)
    return torch.zeros_like(log_scales).scatter_add_(1, long_axis, ratio).scatter_add_(1, short_axis, -ratio)
