"""How a splat run is stored in a checkpoint. Every key is written out here, and earlier versions are migrated here."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float

from gs_ns.gaussians import MAX_SH_DEGREE, Gaussians, shapes_agree
from gs_ns.splats import Splats
from gs_ns.training.adam import Trainable
from gs_ns.training.corrections.per_photo import PerPhoto
from gs_ns.training.density import Statistics
from ns_common.camera import Camera, pack_cameras, unpack_cameras
from ns_common.errors import UserError
from ns_common.training import State

VERSION = 2
"""The version of this layout. A state with no "version" is of version 1."""


@dataclass(frozen=True)
class RunState:
    """All that a splat run needs to go on, and to be drawn or exported without its capture."""

    steps_done: int
    trainable: Trainable
    statistics: Statistics
    corrections: dict[str, PerPhoto]
    """What was learned of each photo's "poses" and "colours", if the recipe asked for either."""
    extent: float
    near: float
    antialiased: bool
    cameras: list[Camera]
    """The cameras of the training photos."""
    world_transform: Float[np.ndarray, "4 4"]

    def pack(self) -> State:
        """The state as tensors and plain values. It shares its tensors with the run."""
        return {
            "version": VERSION,
            "steps_done": self.steps_done,
            "gaussians": _pack_gaussians(self.trainable.gaussians),
            "mean": _pack_gaussians(self.trainable.mean),
            "square": _pack_gaussians(self.trainable.square),
            "statistics": {
                "gradient": self.statistics.gradient,
                "views": self.statistics.views,
                "radius": self.statistics.radius,
            },
            "corrections": {
                name: {"values": one.values, "mean": one.mean, "square": one.square, "visits": one.visits}
                for name, one in self.corrections.items()
            },
            "extent": self.extent,
            "near": self.near,
            "antialiased": self.antialiased,
            "placement": torch.tensor(self.world_transform),
            **{name: torch.from_numpy(array) for name, array in pack_cameras(self.cameras).items()},
        }

    @staticmethod
    def unpack(state: State, device: torch.device) -> RunState:
        """The inverse of `pack`, for any version. The Gaussians, their moments and their statistics go to `device`."""
        state = _migrated(state)
        parts = _unpack_gaussians(state["gaussians"], state["mean"], state["square"])
        return RunState(
            steps_done=state["steps_done"],
            trainable=Trainable(*(part.map(lambda tensor: tensor.to(device)) for part in parts)),
            statistics=Statistics(*(state["statistics"][key].to(device) for key in ("gradient", "views", "radius"))),
            corrections={
                name: PerPhoto(one["values"], one["mean"], one["square"], one["visits"])
                for name, one in state["corrections"].items()
            },
            extent=state["extent"],
            near=state["near"],
            antialiased=state["antialiased"],
            cameras=trained_cameras(state),
            world_transform=world_transform(state),
        )


def trained_splats(state: State) -> Splats:
    """The scene that a run has reached, in the run's own frame. Adam's moments are not read."""
    state = _migrated(state)
    return Splats(_unpack_gaussians(state["gaussians"])[0], state["antialiased"], state["near"])


def trained_cameras(state: State) -> list[Camera]:
    """The cameras of a run's training photos, in the run's own frame."""
    return unpack_cameras(_migrated(state))


def world_transform(state: State) -> Float[np.ndarray, "4 4"]:
    """The similarity from the coordinates of the capture's files to the run's own frame."""
    return _migrated(state)["placement"].numpy()


def _pack_gaussians(gaussians: Gaussians) -> State:
    return {
        "means": gaussians.means,
        "log_scales": gaussians.log_scales,
        "quats": gaussians.quats,
        "logit_opacities": gaussians.logit_opacities,
        "sh": gaussians.sh,
    }


def _unpack_gaussians(*parts: State) -> list[Gaussians]:
    """Reads sets of Gaussians that a checkpoint stores row for row, such as the scene and Adam's moments."""
    found = [
        Gaussians(part["means"], part["log_scales"], part["quats"], part["logit_opacities"], part["sh"])
        for part in parts
    ]
    if not shapes_agree(*found) or found[0].sh_degree > MAX_SH_DEGREE:
        raise UserError("This checkpoint is damaged: its Gaussians' tensors do not fit together.")
    return [one.map(torch.Tensor.float) for one in found]


def _migrated(state: State) -> State:
    """The state in the current layout. Version 1 held each camera's intrinsics and size in one row of "lenses"."""
    version = state.get("version", 1)
    if version == 1:
        return state | {"version": VERSION, "intrinsics": state["lenses"][:, :4], "sizes": state["lenses"][:, 4:]}
    if version != VERSION:
        raise UserError(f"This run's splats are stored in version {version}. Upgrade quark-ns to open it.")
    return state
