"""LPIPS with a mask is the mean over the pixels that count."""

import pytest
import torch

from ns_common.image.perceptual import load_lpips
from ns_common.rendering import BLACK


@pytest.fixture
def lpips():
    return load_lpips(torch.device("cpu"))


@pytest.fixture
def pair(capture):
    target = capture.photos[0].over(BLACK)[:, :45]
    return target + 0.1 * torch.randn(target.shape, generator=torch.Generator().manual_seed(0)), target


def test_a_mask_that_keeps_everything_changes_nothing(lpips, pair):
    assert float(lpips(*pair, torch.ones(45, 112, dtype=torch.bool))) == pytest.approx(float(lpips(*pair, None)), 1e-5)


def test_masked_pixels_do_not_dilute_the_distance_and_give_no_gradient(lpips, pair):
    image, target = pair[0].requires_grad_(), pair[1]
    distance = lpips(image, target, torch.arange(112).expand(45, 112) < 48)
    assert distance.item() == pytest.approx(lpips(image[..., :48], target[..., :48], None).item(), rel=0.15)
    (gradient,) = torch.autograd.grad(distance, image)
    assert gradient.isfinite().all() and gradient[..., :48].any() and not gradient[..., 48:].any()


def test_a_tiny_image_that_is_all_masked_scores_0(lpips, pair):
    assert lpips(pair[0][:, :5, :9], pair[1][:, :5, :9], torch.zeros(5, 9, dtype=torch.bool)) == 0
