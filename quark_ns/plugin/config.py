"""The config that joins quark-ldm's flags to its model. Stored runs name this class by its import path."""

from dataclasses import dataclass, field

from quark_ns.plugin.model import QuarkModel
from quark_ns.plugin.settings import QuarkSettings


@dataclass
class QuarkModelConfig(QuarkSettings):
    """Quark's network and its training."""

    SERVES_ANY_CAPTURE = True

    _target: type = field(default_factory=lambda: QuarkModel)
