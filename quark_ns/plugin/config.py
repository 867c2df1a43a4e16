"""quark-ldm's flags. config.yml names this class."""

from dataclasses import dataclass, field, replace

from tyro.conf import Suppress

from ns_common.host.model import EngineModelConfig
from quark_ns.network.presets import PAPER_PRIOR, PRESETS, Preset, PresetName
from quark_ns.plugin.model import QuarkModel
from quark_ns.training.recipe import Recipe


@dataclass
class QuarkModelConfig(Recipe, EngineModelConfig):
    """Quark's network and its training."""

    _target: type = field(default_factory=lambda: QuarkModel)
    preset_name: Suppress[PresetName] = "small"
    matching_prior: bool = True
    """Start from a plane sweep, and learn the correction. The paper's networks have no prior."""

    @property
    def preset(self) -> Preset:
        preset = PRESETS[self.preset_name]
        return replace(preset, prior=(preset.prior or PAPER_PRIOR) if self.matching_prior else None)
