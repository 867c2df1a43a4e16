"""Each photo's exposure and white balance: a bilateral grid of affine colour maps (Wang et al. 2024)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gs_ns.training.adam import finite
from gs_ns.training.corrections.grid import AFFINE, LUMA, Backward, Grid
from gs_ns.training.corrections.per_photo import PerPhoto
from ns_common.capture.photo import Photo
from ns_common.image.metrics import Image, masked
from ns_common.native.device import upload
from ns_common.rendering import Colour

_SMOOTHNESS = 10.0
"""The weight of the grid's total variation in the loss, as in splatfacto."""
_GLOBAL_RATE = 2e-2
"""The first learning rate of the map that applies to a whole photo."""
_CELL_RATE = 1.5e-2
"""The first learning rate of each cell's own map."""
_FINAL_RATE_SHARE = 0.2
"""The share of those rates that is left at the end of a run."""
_RELATIVE_RATES = [1.0, 0.1, 0.1, 0.5, 0.1, 1.0, 0.1, 0.5, 0.1, 0.1, 1.0, 0.5]
"""A factor on the rate of each number of a map. Photos differ mostly in each channel's gain, so that learns fastest."""
_DIAGONAL = slice(0, AFFINE, 5)
"""Where a map holds the three channels' gains."""
_SAMPLE_STRIDE = 4
"""A photo's mean colour is taken from pixels this far apart, which is enough and costs little."""
_GAIN_STEP = 0.8
"""The share of the way to the photo's mean colour that the gains go in one visit."""
_MAX_GAIN_STEP = 0.3
"""The most that a gain changes in one visit, since early renderings are far from their photos."""


class BilateralGrids:
    """The colour correction of each training photo.

    A photo has one global map, which a few visits can learn, and a grid of maps that are added to it.
    """

    def __init__(self, photos: int, shape: tuple[int, int, int], device: torch.device) -> None:
        self._shape, cells = (shape[1], shape[0], shape[2], AFFINE), math.prod(shape)
        self.learned = PerPhoto.zeros(photos, (1 + cells) * AFFINE, device)
        self.gradient_size = 3 + self.learned.values.shape[1]
        rates = torch.tensor([_GLOBAL_RATE] + [_CELL_RATE] * cells)
        self._rates = torch.outer(rates, torch.tensor(_RELATIVE_RATES)).flatten().to(device)

    def corrected(self, image: Image, view: int, photo: Photo, background: Colour) -> tuple[Image, Backward]:
        """The rendering `image` in the photo's exposure and white balance, and the backward pass of that.

        A gradient would need many visits to find each channel's gain, so the gains go most of the way to the photo's
        mean colour at once. The backward pass puts that change in the three numbers before the maps' gradient.
        """
        numbers, every = self.learned.values[view], slice(None, None, _SAMPLE_STRIDE)
        sample = Photo(photo.pixels[every, every], None if photo.mask is None else photo.mask[every, every])
        grid, drawn = numbers[AFFINE:].view(self._shape) + numbers[:AFFINE], image[:, every, every]
        residual = masked(sample.over(background) - mapped(drawn, grid)[0], sample.mask).sum((1, 2))
        gains = finite(_GAIN_STEP * residual / (masked(drawn, sample.mask).sum((1, 2)) + 1))
        gains = gains.clamp(-_MAX_GAIN_STEP, _MAX_GAIN_STEP)
        grid[..., _DIAGONAL] += gains
        result, backward = mapped(image, grid)

        def with_smoothness(gradient: Image) -> tuple[Image, Tensor]:
            d_image, d_grid = backward(gradient)
            return d_image, torch.cat(
                [gains, d_grid.sum((0, 1, 2)), (d_grid + _total_variation_gradient(grid)).flatten()]
            )

        return result, with_smoothness

    def update(self, view: int, gradient: Tensor, progress: float) -> None:
        """Steps one photo's maps. The photos' mean map stays the identity, so the scene keeps their usual colours."""
        self.learned.update(view, gradient[3:], self._rates * _FINAL_RATE_SHARE**progress)
        values = self.learned.values
        cells_mean = values[view, AFFINE:].view(-1, AFFINE).mean(0)
        values[view, AFFINE:].view(-1, AFFINE).sub_(cells_mean)
        values[view, :AFFINE] += cells_mean
        values[view, _DIAGONAL] += gradient[:3]
        values[:, :AFFINE] -= values[:, :AFFINE].mean(0)


def mapped(image: Image, grid: Grid) -> tuple[Image, Backward]:
    """Slices the grid at each pixel's position and brightness, and applies the colour map that it finds there.

    The grid's corners lie on the corner pixels' centres, and on black and white.
    """
    if image.is_cuda:
        return mapped_in_torch(image, grid)
    from gs_ns.training.corrections import colours_cpu

    return colours_cpu.mapped(image, grid)


@torch.enable_grad()
def mapped_in_torch(image: Image, grid: Grid) -> tuple[Image, Backward]:
    """What a GPU runs for `mapped`, and the twin of the CPU kernel."""
    image, grid = image.detach().requires_grad_(), grid.detach().requires_grad_()
    y, x = (torch.linspace(-1, 1, size, device=image.device, dtype=image.dtype) for size in image.shape[1:])
    luma = 2 * (upload(LUMA, image)[:, None, None] * image).sum(0) - 1
    coordinates = torch.stack(torch.broadcast_tensors(luma, x, y[:, None]), -1)[None, None]
    maps = F.grid_sample(grid.permute(3, 0, 1, 2)[None], coordinates, padding_mode="border", align_corners=True)
    maps = maps.view(3, 4, *image.shape[1:])
    result = image + (maps[:, :3] * image).sum(1) + maps[:, 3]

    def backward(gradient: Image) -> tuple[Image, Tensor]:
        d_image, d_grid = torch.autograd.grad(result, [image, grid], gradient)
        return d_image, d_grid

    return result.detach(), backward


def _total_variation_gradient(grid: Grid) -> Grid:
    """The gradient of the weighted mean squared difference between neighbouring cells, along each axis."""
    gradient = torch.zeros_like(grid)
    for axis in range(3):
        steps = grid.diff(dim=axis)
        steps *= 2 * _SMOOTHNESS / steps.numel()
        gradient.narrow(axis, 1, steps.shape[axis]).add_(steps)
        gradient.narrow(axis, 0, steps.shape[axis]).sub_(steps)
    return gradient
