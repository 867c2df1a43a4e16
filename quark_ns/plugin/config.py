"""quark-ldm's flags. config.yml names this class."""

from dataclasses import dataclass, field

from tyro.conf import Suppress

from ns_common.host.model import EngineModelConfig
from quark_ns.network.presets import Preset, PresetName, preset_for
from quark_ns.plugin.model import QuarkModel
from quark_ns.training.recipe import Recipe


@dataclass
class QuarkModelConfig(Recipe, EngineModelConfig):
    """Quark's network and its training."""

    SERVES_ANY_CAPTURE = True

    _target: type = field(default_factory=lambda: QuarkModel)
    preset_name: Suppress[PresetName] = "small"
    matching_prior: bool = True
    """Start from a plane sweep, and learn the correction. The paper's networks have no prior."""
    weights: str = "shipped"
    """What a new run starts from: a .safetensors file, `none`, or `shipped`. Only quark-ldm's own network has
    shipped weights, so the others start from none."""

    @property
    def preset(self) -> Preset:
        return preset_for(self.preset_name, self.matching_prior)
