"""Adding and removing Gaussians, and keeping Adam's moments in step."""

from itertools import count

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from gs_ns.gaussians import Gaussians, logit
from gs_ns.training.adam import Trainable
from ns_common.native.workspace import Workspace


def take(trainable: Trainable, rows: Int[Tensor, " m"], new: Int[Tensor, " k"], workspace: Workspace) -> Trainable:
    """Copies of `rows`, with zero moments in the rows `new` of the result. It may overwrite `trainable`."""
    slots = count()

    def select(tensor: Tensor) -> Tensor:
        if tensor.is_cuda:
            return tensor.index_select(0, rows)
        # Two copies through memory that is already mapped cost far less than one into fresh pages.
        spare, home = (workspace.array(name, len(rows), *tensor.shape[1:]) for name in ("spare", f"home_{next(slots)}"))
        return torch.from_numpy(home).copy_(torch.index_select(tensor, 0, rows, out=torch.from_numpy(spare)))

    taken = trainable.map(lambda gaussians: gaussians.map(select))
    for moment in *taken.mean, *taken.square:
        moment.index_fill_(0, new, 0)
    return taken


def offsets(gaussians: Gaussians, rows: Int[Tensor, " k"], deviations: Float[Tensor, "k 3"]) -> Float[Tensor, "k 3"]:
    """The world vector from the mean of each of `rows` to a point so many standard deviations along its own axes."""
    local = deviations * gaussians.log_scales[rows].exp()
    w, axis = F.normalize(gaussians.quats[rows]).split([1, 3], 1)
    twice_cross = 2 * torch.linalg.cross(axis, local)
    return local + w * twice_cross + torch.linalg.cross(axis, twice_cross)


def cap_opacity(trainable: Trainable, opacity: float, chosen: Bool[Tensor, " n"]) -> None:
    """The paper's opacity reset: lowers the `chosen` Gaussians to this opacity, and clears their opacities' moments."""
    logits = trainable.gaussians.logit_opacities
    logits.copy_(logits.clamp(max=logit(opacity)).where(chosen, logits))
    trainable.mean.logit_opacities.masked_fill_(chosen, 0)
    trainable.square.logit_opacities.masked_fill_(chosen, 0)
