"""Several views in one step, in one process or shared among a team."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gs_ns.gaussians import Gaussians
from gs_ns.raster.contract import Rows, add_rows
from gs_ns.training.adam import finite
from gs_ns.training.density import Statistics
from gs_ns.training.objective import Demand, Objective
from ns_common.training import distributed


@dataclass(frozen=True)
class Batch:
    loss: Tensor
    gradients: Gaussians
    rows: Rows
    corrections: dict[str, Tensor]
    """With a row for each view."""


def gather(
    numbers: range,
    demand: Callable[[int], Demand],
    like: Gaussians,
    objective: Objective,
    statistics: Statistics | None,
) -> Batch:
    """The mean over the views. Each view adds to `statistics` by itself, so their thresholds suit any batch."""
    if len(numbers) == distributed.world_size() == 1:
        one = demand(numbers[0])
        if statistics is not None:
            statistics.add(one.gradients, one.camera)
        rows = {name: gradient[None] for name, gradient in one.corrections.items()}
        return Batch(one.loss, one.gradients.parameters, one.gradients.rows, rows)

    loss, total, added = like.means.new_zeros(()), like.map(torch.zeros_like), Statistics.empty(like)
    corrections = {
        name: like.means.new_zeros(len(numbers), own.reported) for name, own in objective.corrections.items()
    }
    for number in distributed.shard(numbers):
        one = demand(number)
        loss += one.loss
        for whole, part in zip(total, one.gradients.parameters, strict=True):
            add_rows(whole, one.gradients.rows, finite(part))
        for name, gradient in one.corrections.items():
            corrections[name][numbers.index(number)] = gradient
        added.add(one.gradients, one.camera)
    distributed.all_reduce_sum(loss, *total, *corrections.values())
    if statistics is not None:
        distributed.all_reduce_sum(added.gradient, added.views)
        distributed.all_reduce_max(added.radius)
        statistics.merge(added)
    return Batch(loss / len(numbers), total.map(lambda whole: whole.div_(len(numbers))), None, corrections)
