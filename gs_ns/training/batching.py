"""A batch of views in one step, in one process or distributed over several."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import Rows, add_rows
from gs_ns.training.adam import finite
from gs_ns.training.density import Statistics
from gs_ns.training.objective import Objective, ViewLoss
from ns_common.training import distributed


@dataclass(frozen=True)
class BatchLoss:
    """The mean loss of a step's views, and its gradients."""

    loss: Tensor
    gradients: Gaussians
    rows: Rows
    """The Gaussians that `gradients` has a row for."""
    corrections: dict[str, Tensor]
    """The gradient of each per-photo correction, with a row for each view."""


def accumulate(
    numbers: range,
    view_loss: Callable[[int], ViewLoss],
    gaussians: Gaussians,
    objective: Objective,
    statistics: Statistics | None,
) -> BatchLoss:
    """Averages the losses and gradients of the views with these `numbers`, over all the processes.

    Each view is added to `statistics` by itself, so the thresholds of densification suit a batch of any size.
    """
    if len(numbers) == distributed.world_size() == 1:
        view = view_loss(numbers[0])
        if statistics is not None:
            statistics.add(view.gradients, view.camera)
        corrections = {name: gradient[None] for name, gradient in view.corrections.items()}
        return BatchLoss(view.loss, view.gradients.parameters, view.gradients.rows, corrections)

    loss, gradients, added = gaussians.means.new_zeros(()), gaussians.map(torch.zeros_like), Statistics.empty(gaussians)
    corrections = {
        name: gaussians.means.new_zeros(len(numbers), correction.gradient_size)
        for name, correction in objective.corrections.items()
    }
    for number in distributed.shard(numbers):
        view = view_loss(number)
        loss += view.loss
        for total, part in zip(gradients, view.gradients.parameters, strict=True):
            add_rows(total, view.gradients.rows, finite(part))
        for name, gradient in view.corrections.items():
            corrections[name][numbers.index(number)] = gradient
        added.add(view.gradients, view.camera)
    distributed.all_reduce_sum(loss, *gradients, *corrections.values())
    if statistics is not None:
        distributed.all_reduce_sum(added.gradient, added.views)
        distributed.all_reduce_max(added.radius)
        statistics.merge(added)
    return BatchLoss(loss / len(numbers), gradients.map(lambda total: total.div_(len(numbers))), None, corrections)
