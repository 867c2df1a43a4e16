"""The host compositor beside the same maths in PyTorch: 6 layers, 8 views, 1080p."""

from functools import partial

import torch

from benchmarks.figures import median_seconds, report
from quark_ns.cuda.kernels import composite
from quark_ns.network.presets import PRESETS
from tests.support import quark_reference
from tests.support.scenes import eight_sources, random_ldm


def main() -> None:
    cpu = torch.device("cpu")
    ldm, sources = random_ldm(6, 288, 512, cpu), eight_sources(PRESETS["paper"], 1920, 1080, cpu)[1]
    fused = median_seconds(partial(composite, ldm, sources), 9)
    plain = median_seconds(partial(quark_reference.composite, ldm, sources), 1)
    report("compositor", 1000 * fused, "ms")
    report("PyTorch", 1000 * plain, "ms")
    report("speed-up", plain / fused, "×", at_least=10)


if __name__ == "__main__":
    main()
