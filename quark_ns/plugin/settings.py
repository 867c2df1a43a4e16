"""quark-ldm's flags."""

from dataclasses import dataclass

from tyro.conf import Suppress

from ns_common.host.model import EngineModelConfig
from quark_ns.network.presets import Preset, PresetName, preset_for
from quark_ns.training.recipe import Recipe


@dataclass
class QuarkSettings(Recipe, EngineModelConfig):
    """Quark's network and its training."""

    preset_name: Suppress[PresetName] = "small"
    matching_prior: bool = True
    """Start from a plane sweep's answer, and learn a correction to it. The paper's networks have no such prior."""
    weights: str = "shipped"
    """The weights that a new run starts from: a .safetensors file, `none`, or `shipped`. Only quark-ldm's own network
    has shipped weights, so the others start from none."""

    @property
    def preset(self) -> Preset:
        return preset_for(self.preset_name, self.matching_prior)
