"""The loss (1 - λ)·L1 + λ·(1 - SSIM) of an image against a photo, with its gradient."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ns_common.capture.photo import Photo
from ns_common.image.metrics import SSIM_C1, SSIM_C2, SSIM_RADIUS, SSIM_WINDOW, Image
from ns_common.native.device import fused, upload
from ns_common.native.workspace import Workspace
from ns_common.rendering import Colour

_TAPS = tuple(SSIM_WINDOW.tolist())


@dataclass(frozen=True)
class Loss:
    value: Tensor
    gradient: Image


def photometric_loss(image: Image, photo: Photo, background: Colour, ssim_weight: float, workspace: Workspace) -> Loss:
    if image.is_cuda:
        return in_torch(image, photo, background, ssim_weight)
    from ns_common.image import photometric_cpu

    return Loss(*photometric_cpu.fused(image, photo, background, ssim_weight, workspace))


def in_torch(image: Image, photo: Photo, background: Colour, ssim_weight: float) -> Loss:
    weights = torch.ones_like(image[0]) if photo.mask is None else photo.mask.to(image)
    target = photo.over(background).to(image).contiguous()
    return Loss(*_closed_form(image.detach().contiguous(), target, weights, upload(ssim_weight, image)))


@fused
def _closed_form(image: Image, target: Image, mask: Tensor, ssim_weight: Tensor) -> tuple[Tensor, Image]:
    """The window is symmetric, so the gradient goes back through the same blur."""
    x, y, share = image * mask, target * mask, mask / (3 * mask.sum().clamp(min=1))
    mean_x, mean_y, squares, product = _blurred(torch.stack([x, y, x * x + y * y, x * y]))
    cross, own = mean_x * mean_y, mean_x.square() + mean_y.square()
    means, spreads = 2 * cross + SSIM_C1, 2 * (product - cross) + SSIM_C2
    all_means, all_spreads = own + SSIM_C1, squares - own + SSIM_C2
    scale = share / (all_means * all_spreads)
    similarity = means * spreads * scale
    by_mean = mean_y * (spreads - means) * scale + mean_x * similarity * (1 / all_spreads - 1 / all_means)
    slopes = _blurred(torch.stack([by_mean, -similarity / all_spreads, means * scale]))
    value = (1 - ssim_weight) * ((x - y).abs() * share).sum() + ssim_weight * (1 - similarity.sum())
    d_ssim = 2 * mask * (slopes[0] + x * slopes[1] + y * slopes[2])
    return value, (1 - ssim_weight) * (x - y).sign() * share - ssim_weight * d_ssim


def _blurred(planes: Tensor) -> Tensor:
    """As sums of shifts, which fuse with the arithmetic round them where a convolution would not."""
    result = F.pad(planes, (SSIM_RADIUS,) * 4)
    for axis in -1, -2:
        shifts = [tap * result.narrow(axis, at, planes.shape[axis]) for at, tap in enumerate(_TAPS)]
        result = sum(shifts[1:], shifts[0])
    return result
