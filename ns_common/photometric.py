"""The loss (1 - λ)·L1 + λ·(1 - SSIM) of an image against a photo, with its gradient."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ns_common.cpu.workspace import Workspace
from ns_common.metrics import Image, masked_mean, ssim
from ns_common.photo import Photo
from ns_common.rendering import Colour


@dataclass(frozen=True)
class Loss:
    value: Tensor
    gradient: Image


def photometric_loss(image: Image, photo: Photo, background: Colour, ssim_weight: float, workspace: Workspace) -> Loss:
    if image.is_cuda:
        return by_autograd(image, photo, background, ssim_weight)
    from ns_common.photometric_cpu import fused

    return Loss(*fused(image, photo, background, ssim_weight, workspace))


def by_autograd(image: Image, photo: Photo, background: Colour, ssim_weight: float) -> Loss:
    image, target = image.detach().requires_grad_(), photo.over(background).to(image)
    l1 = masked_mean((image - target).abs(), photo.mask)
    value = (1 - ssim_weight) * l1 + ssim_weight * (1 - ssim(image, target, photo.mask))
    return Loss(value.detach(), *torch.autograd.grad(value, image))
