"""Adding and removing Gaussians, and keeping Adam's moments in step."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from gs_ns.adam import Trainable
from gs_ns.gaussians import Gaussians, logit


def take(trainable: Trainable, rows: Int[Tensor, " m"], new: Int[Tensor, " k"]) -> Trainable:
    """Copies of `rows`, with zero moments in the places `new` of the result."""
    taken = trainable.map(lambda gaussians: gaussians.map(lambda tensor: tensor.index_select(0, rows)))
    for moment in *taken.mean, *taken.square:
        moment.index_fill_(0, new, 0)
    return taken


def sample_offsets(gaussians: Gaussians, rows: Int[Tensor, " k"], rng: np.random.Generator) -> Float[Tensor, "k 3"]:
    """One draw from each of `rows`, relative to its mean."""
    local = gaussians.means.new_tensor(rng.standard_normal((len(rows), 3))) * gaussians.log_scales[rows].exp()
    w, axis = F.normalize(gaussians.quats[rows]).split([1, 3], 1)
    turned = 2 * torch.linalg.cross(axis, local)
    return local + w * turned + torch.linalg.cross(axis, turned)


def cap_opacity(trainable: Trainable, opacity: float) -> None:
    trainable.gaussians.logit_opacities.clamp_(max=logit(opacity))
    trainable.mean.logit_opacities.zero_()
    trainable.square.logit_opacities.zero_()
