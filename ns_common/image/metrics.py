"""PSNR and SSIM, as the 3DGS paper computes them. Masked pixels count for nothing."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

Image = Float[Tensor, "3 height width"]
PixelMask = Bool[Tensor, "height width"] | None

SSIM_RADIUS = 5
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2
_BELL = np.exp(-0.5 * (np.arange(-SSIM_RADIUS, SSIM_RADIUS + 1) / 1.5) ** 2)
SSIM_WINDOW = (_BELL / _BELL.sum()).astype(np.float32)
_LEAST_ERROR = 1e-10


def masked(image: Image, mask: PixelMask) -> Image:
    return image if mask is None else image * mask


def masked_mean(values: Image, mask: PixelMask) -> Tensor:
    return values.mean() if mask is None else (values.mean(0) * mask).sum() / mask.sum().clamp(min=1)


def psnr(image: Image, target: Image, mask: PixelMask = None) -> Tensor:
    return -10 * masked_mean((image - target).square(), mask).clamp(min=_LEAST_ERROR).log10()


def ssim(image: Image, target: Image, mask: PixelMask = None) -> Tensor:
    """With an 11×11 Gaussian window and zero padding."""
    x, y = masked(image, mask), masked(target, mask)
    maps = torch.cat([x, y, x * x + y * y, x * y])[None].contiguous(memory_format=torch.channels_last)
    window = maps.new_tensor(SSIM_WINDOW).expand(maps.shape[1], 1, 1, -1)
    maps = F.conv2d(maps, window, padding=(0, SSIM_RADIUS), groups=len(window))
    maps = F.conv2d(maps, window.mT, padding=(SSIM_RADIUS, 0), groups=len(window))
    mean_x, mean_y, squares, product = maps[0].chunk(4)
    cross, own = mean_x * mean_y, mean_x.square() + mean_y.square()
    similarity = (2 * cross + SSIM_C1) * (2 * (product - cross) + SSIM_C2)
    return masked_mean(similarity / ((own + SSIM_C1) * (squares - own + SSIM_C2)), mask)
