"""Runs that are killed again and again, and captures that do not fit in memory."""

import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.figures import report
from ns_common.layouts.writing import frame_entry
from ns_common.procedural.courtyard import photograph
from ns_common.procedural.folder import write_folder
from tests.support.commands import train
from tests.support.kills import kill_and_resume

_VIEWS = 25
"""The generated photos that a large capture repeats."""


def kills(data: Path, count: int = 20, steps: int = 900) -> None:
    """Kills and resumes a quark-gs-fast run many times, and compares its Gaussians with an undisturbed run's."""
    outcome = kill_and_resume(data, count, steps)
    print(f"{count} kills, {outcome.kills_during_a_save} of them during a save, and {count} resumes.")
    report("tensors that differ", outcome.tensors_that_differ, "", at_most=0)


def large_capture(
    photos: int,
    width: int,
    height: int,
    methods: tuple[str, ...] = ("quark-gs", "quark-gs-fast", "quark-ldm"),
    steps: tuple[int, ...] = (900, 900, 90),
) -> None:
    """Measures the time to the first step, and the peak memory, on a capture of very many photos.

    They are links to a few generated JPEGs, and each is decoded as a file of its own.
    """
    with tempfile.TemporaryDirectory() as folder:
        data, capture = Path(folder, "large"), photograph(_VIEWS, 640, round(640 * height / width))
        write_folder(capture, data)
        for name in capture.names:
            smooth = np.asarray(Image.open(data / "images" / name).resize((width, height)))
            grain = np.random.default_rng(0).integers(-6, 7, smooth.shape, np.int16)  # For a real photo's file size.
            Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)).save(data / f"{name}.jpg", quality=92)
        frames, nudges = [], np.random.default_rng(0).normal(0, 1e-3 * capture.extent, (photos, 3))
        for index in range(photos):
            view = index * _VIEWS // photos
            os.link(data / f"{capture.names[view]}.jpg", data / "images" / f"{index:05d}.jpg")
            camera = replace(capture.cameras[view].resized(width, height), pose=capture.cameras[view].pose.copy())
            camera.pose[:3, 3] += nudges[index]  # Or Quark would take the links for repeats, and read only 25.
            frames.append(frame_entry(f"{index:05d}.jpg", camera))
        (data / "transforms.json").write_text(json.dumps({"ply_file_path": "sparse_pc.ply", "frames": frames}))
        for method, length in zip(methods, steps, strict=True):
            finished = train(method, data, Path(folder), length)[1]
            first = next(at for at, line in finished.lines if line.startswith("0 ("))
            report(f"{method}, the first step", first, "s", at_most=60)
            report(f"{method}, peak memory", finished.peak_gb, "GB", at_most=8)
            report(f"{method}, {length} steps", finished.seconds, "s")


BENCHMARKS = kills, large_capture
