"""The entry points that `ns-train` finds."""

from nerfstudio.plugins.types import MethodSpecification

from gs_ns.plugin.config import SplatModelConfig
from gs_ns.recipe import FAST_RECIPE, STEPS
from ns_common.host.config import RunConfig
from ns_common.host.pipeline import CapturePipelineConfig

quark_gs = MethodSpecification(
    RunConfig(
        method_name="quark-gs", max_num_iterations=STEPS, pipeline=CapturePipelineConfig(model=SplatModelConfig())
    ),
    "3D Gaussian Splatting on the paper's schedule, on CUDA or a CPU.",
)
quark_gs_fast = MethodSpecification(
    RunConfig(
        method_name="quark-gs-fast",
        max_num_iterations=None,
        pipeline=CapturePipelineConfig(model=SplatModelConfig(**vars(FAST_RECIPE))),
    ),
    "3D Gaussian Splatting on a budget, from Quark's depth: a finished scene in minutes on a CPU.",
)
