"""What the choice of sources gives: the score against the nearest 8, and flicker along a smooth path."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import tyro

from benchmarks.figures import report
from ns_common.camera import centres
from ns_common.camera_paths import tour
from ns_common.capture import Capture
from ns_common.image.metrics import psnr
from ns_common.rendering import BLACK
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.sources.source_views import MAX_VIEWS
from quark_ns.weights import load_weights
from tests.support.commands import read_split

_PHOTOS_PASSED, _FRAMES = 5, 150


def main(data: Path) -> None:
    """
    Args:
        data: A capture. The target for coverage is for Deep Blending's drjohnson.
    """
    capture, held_out = read_split(data)
    network = load_weights()
    scene = Scene(capture, network.preset)
    synthesizer = Synthesizer(network, scene)
    scores = []
    for camera, photo in zip(held_out.cameras, held_out.photos, strict=True):
        views = np.linalg.norm(centres(capture.cameras) - camera.centre, axis=1).argsort()[:MAX_VIEWS].tolist()
        both = synthesizer.render(camera), synthesizer.draw(scene.sources(scene.frustum(camera), views))
        scores.append([psnr(one.colour.clamp(0, 1), photo.over(BLACK)) for one in both])
    covered, nearest = np.mean(scores, 0)
    report("the nearest 8", nearest, "dB")
    report("gain from coverage", covered - nearest, "dB", at_least=1.5)
    _flicker(capture, synthesizer)


def _flicker(capture: Capture, synthesizer: Synthesizer) -> None:
    """The path passes the middle few photos slowly, so that its own motion hides little."""
    first = (len(capture.cameras) - _PHOTOS_PASSED) // 2
    choices = map(synthesizer.choose, tour(capture.cameras[first : first + _PHOTOS_PASSED], _FRAMES))
    frames = ((set(one.views), synthesizer.draw(one.sources).colour.clamp(0, 1)) for one in choices)
    steps = [(before[0] != after[0], float((after[1] - before[1]).abs().mean())) for before, after in pairwise(frames)]
    where, elsewhere = ([change for changed, change in steps if changed == wanted] for wanted in (True, False))
    report("frames whose sources change", len(where), f"of {len(steps)}")
    if where:
        report("their change, over the others'", float(np.mean(where) / np.mean(elsewhere)), "×", at_most=1.2)


if __name__ == "__main__":
    tyro.cli(main)
