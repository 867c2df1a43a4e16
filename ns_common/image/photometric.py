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
"""These are the window's weights as Python floats, which a compiled graph takes for constants."""


@dataclass(frozen=True)
class Loss:
    """A loss's value, and its gradient with respect to the image."""

    value: Tensor
    gradient: Image


def photometric_loss(image: Image, photo: Photo, background: Colour, ssim_weight: float, workspace: Workspace) -> Loss:
    """Compares a rendered image with a photo over `background`, on the image's device. λ is `ssim_weight`."""
    if image.is_cuda:
        return in_torch(image, photo, background, ssim_weight)
    from ns_common.image import photometric_cpu

    return Loss(*photometric_cpu.fused(image, photo, background, ssim_weight, workspace))


def in_torch(image: Image, photo: Photo, background: Colour, ssim_weight: float) -> Loss:
    """Computes the loss in PyTorch. A GPU runs this, and the CPU has its own kernels."""
    weights = torch.ones_like(image[0]) if photo.mask is None else photo.mask.to(image)
    target = photo.over(background).to(image).contiguous()
    return Loss(*_closed_form(image.detach().contiguous(), target, weights, upload(ssim_weight, image)))


@fused
def _closed_form(image: Image, target: Image, mask: Tensor, ssim_weight: Tensor) -> tuple[Tensor, Image]:
    """Computes the loss and its gradient without autograd.

    SSIM is the product of a luminance term and a structure term, each divided by its norm. Its window is symmetric, so
    the gradient goes back through the same blur.
    """
    x, y, share = image * mask, target * mask, mask / (3 * mask.sum().clamp(min=1))
    mean_x, mean_y, squares, product = _blurred(torch.stack([x, y, x * x + y * y, x * y]))
    mean_product, mean_squares = mean_x * mean_y, mean_x.square() + mean_y.square()
    luminance, structure = 2 * mean_product + SSIM_C1, 2 * (product - mean_product) + SSIM_C2
    luminance_norm, structure_norm = mean_squares + SSIM_C1, squares - mean_squares + SSIM_C2
    scale = share / (luminance_norm * structure_norm)
    similarity = luminance * structure * scale
    d_mean = mean_y * (structure - luminance) * scale + mean_x * similarity * (1 / structure_norm - 1 / luminance_norm)
    partials = _blurred(torch.stack([d_mean, -similarity / structure_norm, luminance * scale]))
    value = (1 - ssim_weight) * ((x - y).abs() * share).sum() + ssim_weight * (1 - similarity.sum())
    d_ssim = 2 * mask * (partials[0] + x * partials[1] + y * partials[2])
    return value, (1 - ssim_weight) * (x - y).sign() * share - ssim_weight * d_ssim


def _blurred(planes: Tensor) -> Tensor:
    """Blurs with SSIM's window, as sums of shifts. They fuse with the arithmetic round them, unlike a convolution."""
    result = F.pad(planes, (SSIM_RADIUS,) * 4)
    for axis in -1, -2:
        shifts = [tap * result.narrow(axis, at, planes.shape[axis]) for at, tap in enumerate(_TAPS)]
        result = sum(shifts[1:], shifts[0])
    return result
