"""The photometric loss against autograd, and the metrics against scikit-image."""

import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ns_common.capture.photo import Photo
from ns_common.image.metrics import masked_mean, psnr, ssim
from ns_common.image.photometric import Loss, in_torch, photometric_loss
from ns_common.native.workspace import Workspace

BACKGROUND = (0.1, 0.6, 0.9)


def by_autograd(image, photo, background, ssim_weight):
    image, target = image.detach().requires_grad_(), photo.over(background).to(image)
    l1 = masked_mean((image - target).abs(), photo.mask)
    value = (1 - ssim_weight) * l1 + ssim_weight * (1 - ssim(image, target, photo.mask))
    return Loss(value.detach(), *torch.autograd.grad(value, image))


def random_pair(height, width, channels=3, masked=False):
    generator = torch.Generator().manual_seed(height * width)
    pixels = torch.randint(256, (height, width, channels), generator=generator, dtype=torch.uint8)
    photo = Photo(pixels, torch.rand(height, width, generator=generator) > 0.3 if masked else None)
    return photo.over(BACKGROUND) + 0.2 * torch.randn(3, height, width, generator=generator), photo


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (37, 5), (32, 32), (45, 67)])
@pytest.mark.parametrize(("channels", "masked"), [(3, False), (4, False), (3, True)])
@pytest.mark.parametrize("cuda_branch", [False, True])
def test_fused_loss_matches_float64_autograd(size, channels, masked, cuda_branch):
    image, photo = random_pair(*size, channels, masked)
    ours = (
        in_torch(image, photo, BACKGROUND, 0.2)
        if cuda_branch
        else photometric_loss(image, photo, BACKGROUND, 0.2, Workspace())
    )
    expected = by_autograd(image.double(), photo, BACKGROUND, 0.2)
    assert float(ours.value) == pytest.approx(float(expected.value), abs=1e-5)
    torch.testing.assert_close(ours.gradient.double(), expected.gradient, rtol=1e-3, atol=1e-4 / image.numel())


def test_masked_pixels_give_no_gradient_and_do_not_dilute():
    image, photo = random_pair(30, 40)
    mask = torch.arange(40).expand(30, 40) < 20
    whole = photometric_loss(image, Photo(photo.pixels, mask), BACKGROUND, 0.2, Workspace())
    half = photometric_loss(image[..., :20], photo.cropped(0, 0, 20, 30), BACKGROUND, 0.2, Workspace())
    assert float(whole.value) == pytest.approx(float(half.value))
    torch.testing.assert_close(whole.gradient[..., :20], half.gradient)
    assert not whole.gradient[..., 20:].any()


def test_metrics_match_scikit_image():
    image, photo = random_pair(40, 50)
    image, target = image.clamp(0, 1), photo.over(BACKGROUND)
    assert float(psnr(image, target)) == pytest.approx(peak_signal_noise_ratio(target.numpy(), image.numpy()))
    # scikit-image leaves out the border that its window overhangs, so padding with zeros gives the paper's SSIM.
    padded = (np.pad(one.numpy(), ((0, 0), (5, 5), (5, 5))) for one in (image, target))
    expected = structural_similarity(
        *padded, channel_axis=0, data_range=1, gaussian_weights=True, use_sample_covariance=False
    )
    assert float(ssim(image, target)) == pytest.approx(expected, abs=1e-5)
