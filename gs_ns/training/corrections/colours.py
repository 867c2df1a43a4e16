"""Each photo's exposure and white balance: a bilateral grid of affine colour maps (Wang et al. 2024)."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from gs_ns.training.adam import finite
from gs_ns.training.corrections.per_photo import PerPhoto
from ns_common.capture.photo import Photo
from ns_common.image.metrics import Image, masked
from ns_common.native.device import upload
from ns_common.rendering import Colour

Grid = Float[Tensor, "down across levels 12"]
"""What each cell adds to red, green and blue, for each unit of red, green, blue and 1."""
Backward = Callable[[Image], tuple[Image, Tensor]]
"""From the gradient of the result, those of the image and of what mapped it."""

LUMA = 0.299, 0.587, 0.114
AFFINE = 12
_SMOOTHNESS = 10.0
_WHOLE_RATE, _CELL_RATE, _LAST_SHARE = 2e-2, 1.5e-2, 0.2
_DIAGONAL = slice(0, AFFINE, 5)
_SAMPLED, _AT_ONCE, _LARGEST = 4, 0.8, 0.3
_GAINS = [1.0, 0.1, 0.1, 0.5, 0.1, 1.0, 0.1, 0.5, 0.1, 0.1, 1.0, 0.5]
"""Photos differ mostly in each channel's own gain, so that learns fastest."""


class Colours:
    """A photo's numbers are one map for all of it, which a few visits can learn, and then each cell's addition."""

    def __init__(self, photos: int, shape: tuple[int, int, int], device: torch.device) -> None:
        self._shape, cells = (shape[1], shape[0], shape[2], AFFINE), math.prod(shape)
        self.learned = PerPhoto.zeros(photos, (1 + cells) * AFFINE, device)
        self.reported = 3 + self.learned.values.shape[1]
        rates = torch.tensor([_WHOLE_RATE] + [_CELL_RATE] * cells)
        self._rates = torch.outer(rates, torch.tensor(_GAINS)).flatten().to(device)

    def corrected(self, image: Image, view: int, photo: Photo, background: Colour) -> tuple[Image, Backward]:
        """Each channel's gain is not left to the gradient, which would need many visits: most of the way to the
        photo's mean is taken at once. The backward pass reports that change before its gradient."""
        numbers, every = self.learned.values[view], slice(None, None, _SAMPLED)
        sample = Photo(photo.pixels[every, every], None if photo.mask is None else photo.mask[every, every])
        grid, drawn = numbers[AFFINE:].view(self._shape) + numbers[:AFFINE], image[:, every, every]
        lacking = masked(sample.over(background) - mapped(drawn, grid)[0], sample.mask).sum((1, 2))
        gains = finite(_AT_ONCE * lacking / (masked(drawn, sample.mask).sum((1, 2)) + 1)).clamp(-_LARGEST, _LARGEST)
        grid[..., _DIAGONAL] += gains
        result, backward = mapped(image, grid)

        def with_smoothness(gradient: Image) -> tuple[Image, Tensor]:
            d_image, d_grid = backward(gradient)
            return d_image, torch.cat([gains, d_grid.sum((0, 1, 2)), (d_grid + _roughness_gradient(grid)).flatten()])

        return result, with_smoothness

    def update(self, view: int, reported: Tensor, progress: float) -> None:
        """The mean of the photos' maps stays the identity, so the scene keeps their usual colours."""
        self.learned.update(view, reported[3:], self._rates * _LAST_SHARE**progress)
        values = self.learned.values
        level = values[view, AFFINE:].view(-1, AFFINE).mean(0)
        values[view, AFFINE:].view(-1, AFFINE).sub_(level)
        values[view, :AFFINE] += level
        values[view, _DIAGONAL] += reported[:3]
        values[:, :AFFINE] -= values[:, :AFFINE].mean(0)


def mapped(image: Image, grid: Grid) -> tuple[Image, Backward]:
    """The grid's corners lie on the corner pixels' centres, and on black and white."""
    if image.is_cuda:
        return mapped_in_torch(image, grid)
    from gs_ns.training.corrections import colours_cpu

    return colours_cpu.mapped(image, grid)


@torch.enable_grad()
def mapped_in_torch(image: Image, grid: Grid) -> tuple[Image, Backward]:
    image, grid = image.detach().requires_grad_(), grid.detach().requires_grad_()
    y, x = (torch.linspace(-1, 1, size, device=image.device, dtype=image.dtype) for size in image.shape[1:])
    luma = 2 * (upload(LUMA, image)[:, None, None] * image).sum(0) - 1
    spots = torch.stack(torch.broadcast_tensors(luma, x, y[:, None]), -1)[None, None]
    maps = F.grid_sample(grid.permute(3, 0, 1, 2)[None], spots, padding_mode="border", align_corners=True)
    maps = maps.view(3, 4, *image.shape[1:])
    result = image + (maps[:, :3] * image).sum(1) + maps[:, 3]

    def backward(gradient: Image) -> tuple[Image, Tensor]:
        d_image, d_grid = torch.autograd.grad(result, [image, grid], gradient)
        return d_image, d_grid

    return result.detach(), backward


def _roughness_gradient(grid: Grid) -> Grid:
    """Of the mean squared difference between neighbours, along each axis."""
    gradient = torch.zeros_like(grid)
    for axis in range(3):
        steps = grid.diff(dim=axis)
        steps *= 2 * _SMOOTHNESS / steps.numel()
        gradient.narrow(axis, 1, steps.shape[axis]).add_(steps)
        gradient.narrow(axis, 0, steps.shape[axis]).sub_(steps)
    return gradient
