"""The entry points that `ns-train` finds."""

from nerfstudio.plugins.types import MethodSpecification

from ns_common.host.config import RunConfig
from ns_common.host.pipeline import CapturePipelineConfig
from quark_ns.plugin.config import QuarkModelConfig
from quark_ns.training.recipe import PAPER_RECIPE, PAPER_STEPS, STEPS


def _method(name: str, steps: int, model: QuarkModelConfig, description: str) -> MethodSpecification:
    pipeline = CapturePipelineConfig(model=model)
    return MethodSpecification(
        RunConfig(method_name=name, max_num_iterations=steps, steps_per_save=500, pipeline=pipeline), description
    )


quark_ldm = _method("quark-ldm", STEPS, QuarkModelConfig(), "Quark, small, with a matching prior. Quick on a CPU.")
quark_ldm_paper = _method(
    "quark-ldm-paper",
    PAPER_STEPS,
    QuarkModelConfig(preset_name="paper", matching_prior=False, **vars(PAPER_RECIPE)),
    "Quark at the paper's size.",
)
quark_ldm_paper_plus = _method(
    "quark-ldm-paper-plus",
    PAPER_STEPS,
    QuarkModelConfig(preset_name="paper-plus", matching_prior=False, **vars(PAPER_RECIPE)),
    "Quark+ at the paper's size.",
)
