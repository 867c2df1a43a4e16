"""quark-gs's flags: the recipe's, in place of splatfacto's. config.yml names this class."""

from dataclasses import dataclass, field
from importlib.util import find_spec

from gs_ns.plugin.model import SplatModel
from gs_ns.recipe import Recipe
from gs_ns.training import background_of
from ns_common.host.model import EngineModelConfig
from ns_common.rendering import Colour


@dataclass
class SplatModelConfig(Recipe, EngineModelConfig):
    """3D Gaussian Splatting. The defaults are the paper's."""

    _target: type = field(default_factory=lambda: SplatModel)

    @property
    def background(self) -> Colour:
        return background_of(self)

    def check_gpu(self) -> None:
        prebuilt = find_spec("gsplat.csrc")
        if prebuilt is None or prebuilt.origin is None:
            super().check_gpu()
