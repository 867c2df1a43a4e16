"""Adam's CPU kernel and its GPU branch, against PyTorch's own optimisers."""

import numpy as np
import pytest
import torch

from gs_ns.training import adam, adam_cpu
from gs_ns.training.adam import Trainable
from tests.support.raster_reference import random_scene


@pytest.fixture(params=["numba", "the CUDA branch"], autouse=True)
def kernel(request, monkeypatch):
    if request.param != "numba":
        monkeypatch.setattr(adam_cpu, "update_tensor", adam.update_in_torch)


def rates_for(gaussians):
    return [np.full(tensor[0].numel(), 0.01 * (index + 1)) for index, tensor in enumerate(gaussians)]


@pytest.mark.parametrize(("count", "degree"), [(1, 0), (77, 2), (9001, 3)])
def test_matches_torch_adam_on_rows_that_come_and_go(count, degree):
    gaussians, _ = random_scene(0, count, degree)
    expected = gaussians.map(torch.clone)
    groups = [{"params": [tensor], "lr": rate[0]} for tensor, rate in zip(expected, rates_for(gaussians), strict=True)]
    optimizer, trainable = torch.optim.Adam(groups, eps=1e-15), Trainable.fresh(gaussians)
    torch.manual_seed(0)
    for step in range(1, 8):
        rows = (torch.rand(count) < 0.5).nonzero()[:, 0]
        parts = gaussians[rows].map(lambda tensor: 1e-6 * torch.randn_like(tensor))
        trainable.update(parts, rows, rates_for(gaussians), step, lazy=False)
        for tensor, part in zip(expected, parts, strict=True):
            tensor.grad = torch.zeros_like(tensor).index_copy(0, rows, part)
        optimizer.step()
    for ours, theirs in zip(gaussians, expected, strict=True):
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -1e30])
def test_a_gradient_that_is_not_finite_changes_nothing(bad):
    gaussians, _ = random_scene(0, 20)
    trainable = Trainable.fresh(gaussians.map(torch.clone))
    gradients = gaussians.map(lambda tensor: torch.full_like(tensor, bad))
    trainable.update(gradients, None, rates_for(gaussians), 1, lazy=False)
    assert all(map(torch.equal, trainable.gaussians, gaussians))
    assert not any(moment.any() for moment in trainable.square)


def test_a_lazy_step_is_torchs_sparse_adam():
    gaussians, _ = random_scene(0, 5000, 2)
    expected, trainable = gaussians.sh.clone(), Trainable.fresh(gaussians)
    optimizer = torch.optim.SparseAdam([expected], lr=0.05, eps=1e-15)
    torch.manual_seed(0)
    for step in range(1, 7):
        rows = (torch.rand(5000) < torch.linspace(-1, 1, 5000)).nonzero()[:, 0]
        parts = gaussians[rows].map(torch.randn_like)
        trainable.update(parts, rows, rates_for(gaussians), step, lazy=True)
        expected.grad = torch.zeros_like(expected).index_copy(0, rows, parts.sh).to_sparse()
        optimizer.step()
    torch.testing.assert_close(gaussians.sh, expected)
