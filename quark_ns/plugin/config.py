"""The config that joins quark-ldm's flags to its model. Stored runs name this class by its import path."""

from dataclasses import dataclass, field

from ns_common.host.run.config_file import declare_stored_keys
from quark_ns.plugin.model import QuarkModel
from quark_ns.plugin.settings import QuarkSettings


@dataclass
class QuarkModelConfig(QuarkSettings):
    """Quark's network and its training."""

    SERVES_ANY_CAPTURE = True

    _target: type = field(default_factory=lambda: QuarkModel)


declare_stored_keys(
    QuarkModelConfig,
    """
    color_corrected_metrics preset_name matching_prior weights
    optimizer learning_rate warmup_share decay_share batch crop first_stage_share source_pool
    procedural_share varied survey whole_network squared_share ssim_weight lpips_share
    """,
)
