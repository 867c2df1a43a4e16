"""The flags of quark-gs, which are the recipe's in place of splatfacto's. A stored config.yml names this class."""

from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec

import torch

from gs_ns import budget
from gs_ns.plugin.model import SplatModel
from gs_ns.recipe import Recipe
from ns_common.capture import Capture
from ns_common.host.model import EngineModelConfig
from ns_common.training import distributed


@dataclass
class SplatModelConfig(Recipe, EngineModelConfig):
    """3D Gaussian Splatting. The defaults are the paper's."""

    _target: type = field(default_factory=lambda: SplatModel)

    def steps_for(self, capture: Capture) -> int:
        self.check()
        return budget.steps_for(capture, self)

    def check_gpu(self) -> None:
        prebuilt = find_spec("gsplat.csrc")
        if prebuilt is None or prebuilt.origin is None:
            super().check_gpu()
        if distributed.world_size() > 1:
            # gsplat empties its build folder, so each machine's first process builds alone, and the others wait.
            if torch.cuda.current_device() == 0:
                import_module("gsplat.cuda._backend")
            distributed.maximum(0)
