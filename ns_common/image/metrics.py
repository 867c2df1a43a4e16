"""PSNR and SSIM, as the 3DGS paper computes them. Masked pixels count for nothing."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

Image = Float[Tensor, "3 height width"]
PixelMask = Bool[Tensor, "height width"] | None
"""A mask is True where a pixel counts. With none, every pixel does."""

SSIM_RADIUS = 5
"""SSIM's window reaches so many pixels to each side, as in Wang et al. (2004)."""
_SSIM_SIGMA = 1.5
"""This is the standard deviation of that Gaussian window, in pixels."""
SSIM_C1 = 0.01**2
"""This is that paper's stabiliser of the luminance term, for colours from 0 to 1."""
SSIM_C2 = 0.03**2
"""This is its stabiliser of the contrast and structure term."""
_GAUSSIAN = np.exp(-0.5 * (np.arange(-SSIM_RADIUS, SSIM_RADIUS + 1) / _SSIM_SIGMA) ** 2)
SSIM_WINDOW = (_GAUSSIAN / _GAUSSIAN.sum()).astype(np.float32)
"""These are the window's weights along one axis. It is separable."""
_LEAST_ERROR = 1e-10
"""The mean squared error is held above this, so that equal images score 100 dB and not infinity."""


def masked(image: Image, mask: PixelMask) -> Image:
    """Makes the masked pixels black, so that no filter can carry them into the others."""
    return image if mask is None else image * mask


def masked_mean(values: Image, mask: PixelMask) -> Tensor:
    """Averages over the channels and the pixels that count. It gives 0 if none does."""
    return values.mean() if mask is None else (values.mean(0) * mask).sum() / mask.sum().clamp(min=1)


def psnr(image: Image, target: Image, mask: PixelMask = None) -> Tensor:
    return -10 * masked_mean((image - target).square(), mask).clamp(min=_LEAST_ERROR).log10()


def ssim(image: Image, target: Image, mask: PixelMask = None) -> Tensor:
    """Computes the structural similarity, with an 11×11 Gaussian window and zero padding."""
    x, y = masked(image, mask), masked(target, mask)
    maps = torch.cat([x, y, x * x + y * y, x * y])[None].contiguous(memory_format=torch.channels_last)
    window = maps.new_tensor(SSIM_WINDOW).expand(maps.shape[1], 1, 1, -1)
    maps = F.conv2d(maps, window, padding=(0, SSIM_RADIUS), groups=len(window))
    maps = F.conv2d(maps, window.mT, padding=(SSIM_RADIUS, 0), groups=len(window))
    mean_x, mean_y, squares, product = maps[0].chunk(4)
    mean_product, mean_squares = mean_x * mean_y, mean_x.square() + mean_y.square()
    numerator = (2 * mean_product + SSIM_C1) * (2 * (product - mean_product) + SSIM_C2)
    return masked_mean(numerator / ((mean_squares + SSIM_C1) * (squares - mean_squares + SSIM_C2)), mask)
