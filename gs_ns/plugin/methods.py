"""The entry points that `ns-train` finds."""

from nerfstudio.plugins.types import MethodSpecification

from gs_ns.plugin.config import SplatModelConfig
from gs_ns.recipe import STEPS
from ns_common.host.config import RunConfig
from ns_common.host.pipeline import CapturePipelineConfig

quark_gs = MethodSpecification(
    RunConfig(
        method_name="quark-gs", max_num_iterations=STEPS, pipeline=CapturePipelineConfig(model=SplatModelConfig())
    ),
    "3D Gaussian Splatting on the paper's schedule, on CUDA or a CPU.",
)
