"""The builds that the other checks need."""

from importlib import import_module

import torch

from gs_ns.raster import render_with_backward
from quark_ns.cuda.build import library
from tests.support.scenes import courtyard, scattered


def quark(device: torch.device) -> None:
    print(library(device), library(torch.device("cpu")))


def gsplat(device: torch.device) -> None:
    if import_module("gsplat.cuda._backend")._C is None:
        raise RuntimeError("gsplat found no CUDA toolkit to build with.")


def cpu_kernels(device: torch.device) -> None:
    """Compiles the splats' CPU kernels, which the comparisons need, while gsplat is being built."""
    capture = courtyard(2, 64, 48, 0.1)
    rendering, backward = render_with_backward(scattered(capture, 100), capture.cameras[0])
    backward(rendering.colour)
