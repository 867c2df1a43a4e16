"""Synthetic inputs of any size."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from gs_ns.gaussians import SH_DC, Gaussians
from ns_common.capture import Capture
from ns_common.procedural.courtyard import photograph
from quark_ns.cuda.structs import MAX_VIEWS
from quark_ns.network.presets import Preset
from quark_ns.rendering.ldm import LayeredDepthMap
from quark_ns.sources.scene import Scene
from quark_ns.sources.source_views import SourceViews

_TRACED_WIDTH = 480
"""In pixels. Wider photos are traced at this width and enlarged, since a timing does not depend on detail."""


def courtyard(views: int, width: int, height: int, turn: float) -> Capture:
    """Photos of the generated courtyard, along this share of an orbit."""
    small = min(1.0, _TRACED_WIDTH / width)
    capture = photograph(views, round(width * small), round(height * small), turn=turn)
    cameras = [camera.resized(width, height) for camera in capture.cameras]
    return replace(capture, cameras=cameras, photos=[photo.resized(width, height) for photo in capture.photos])


def eight_sources(preset: Preset, width: int, height: int, device: torch.device) -> tuple[Scene, SourceViews]:
    """A scene of nine photos, and the other eight as the sources of its middle one."""
    scene = Scene(courtyard(MAX_VIEWS + 1, width, height, 0.05), preset, device)
    frustum = scene.frustum(scene.capture.cameras[MAX_VIEWS // 2])
    return scene, scene.sources(frustum, scene.select(frustum.camera, without=MAX_VIEWS // 2).views)


def random_ldm(layers: int, rows: int, columns: int, device: torch.device) -> LayeredDepthMap:
    """An LDM of random logits. They leave no layer clear and no view idle, so next to nothing can be skipped."""
    logits = torch.randn(layers, 2 + MAX_VIEWS, rows, columns, generator=torch.Generator().manual_seed(0)).to(device)
    return LayeredDepthMap(logits[:, 0].contiguous(), logits[:, 1].contiguous(), logits[:, 2:].contiguous())


def scattered(capture: Capture, count: int) -> Gaussians:
    """Random Gaussians round the capture's points. They are the smaller the more there are, as in a trained scene."""
    torch.manual_seed(0)
    rows, size = (
        np.sort(np.random.default_rng(0).integers(len(capture.points), size=count)),
        capture.extent / count**0.5,
    )
    sh = 0.03 * torch.randn(count, 16, 3)
    sh[:, 0] += torch.tensor((capture.point_colours[rows] / 255 - 0.5) / SH_DC)
    means = torch.tensor(capture.points[rows]).float() + 0.01 * capture.extent * torch.randn(count, 3)
    scales = float(np.log(size)) + 0.6 * torch.randn(count, 3)
    return Gaussians(means, scales, F.normalize(torch.randn(count, 4)), 2 * torch.randn(count), sh)
