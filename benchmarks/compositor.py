"""The host compositor beside the same maths in PyTorch: 6 layers, 8 views, 1080p."""

from functools import partial

import torch

from benchmarks import plain_kernels
from benchmarks.harness import median_seconds, report
from ns_common.procedural.courtyard import photograph
from quark_ns.cuda.kernels import composite
from quark_ns.ldm import LayeredDepthMap
from quark_ns.network.presets import PRESETS
from quark_ns.scene import Scene
from quark_ns.sources import MAX_VIEWS

WIDTH, HEIGHT, LAYERS = 1920, 1080, 6


def main() -> None:
    """Random logits leave no layer clear and no view idle, so next to nothing can be skipped."""
    capture = photograph(MAX_VIEWS + 1, WIDTH, HEIGHT, turn=0.05)
    scene = Scene(capture, PRESETS["paper"])
    frustum = scene.frustum(capture.cameras[MAX_VIEWS // 2])
    sources = scene.sources(frustum, scene.choose(frustum.camera, without=MAX_VIEWS // 2).views)
    logits = torch.randn(LAYERS, 2 + MAX_VIEWS, 288, 512, generator=torch.Generator().manual_seed(0))
    ldm = LayeredDepthMap(logits[:, 0].clone(), logits[:, 1].clone(), logits[:, 2:].clone())

    ours, theirs = (partial(function, ldm, sources) for function in (composite, plain_kernels.composite))
    report("largest difference", 255 * float((ours() - theirs())[:3].abs().max()), "of 255")
    fused, plain = median_seconds(ours, 9), median_seconds(theirs, 1)
    report("compositor", 1000 * fused, "ms")
    report("PyTorch", 1000 * plain, "ms")
    report("speed-up", plain / fused, "×", at_least=10)


if __name__ == "__main__":
    main()
