"""Runs that are killed again and again, and captures that do not fit in memory."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image

from benchmarks.figures import report
from ns_common.layouts.writing import frame_entry
from ns_common.procedural.courtyard import photograph
from ns_common.procedural.folder import write_folder
from ns_common.training import checkpoint
from quark_cli import commands
from tests.support.commands import train

_SAVE_EVERY, _VIEWS = 20, 25


def kills(data: Path, count: int = 20, steps: int = 900) -> None:
    """Kills a quark-gs-fast run so many times, every other time while it saves, and compares it with one left alone."""
    with tempfile.TemporaryDirectory() as folder:
        config, straight = train("quark-gs-fast", data, Path(folder), steps, "--vis", "none")
        run, rng, during = Path(folder, "killed/quark-gs-fast/run"), np.random.default_rng(0), 0
        place = "--output-dir", folder, "--experiment-name", "killed", "--timestamp", "run", "--vis", "none"
        flags = "--data", data, *place, "--max-num-iterations", steps, "--steps-per-save", _SAVE_EVERY
        for kill in range(count + 1):
            before = checkpoint.list_checkpoints(run / "nerfstudio_models")
            with commands.start(
                "ns-train", "quark-gs-fast", *flags, *["--load-dir", run] * bool(before), stdout=subprocess.DEVNULL
            ) as process:
                while process.poll() is None and checkpoint.list_checkpoints(run / "nerfstudio_models") == before:
                    time.sleep(0.01)
                if kill < count:
                    time.sleep(rng.uniform(0, 0.5) * straight.seconds * _SAVE_EVERY / steps)
                    while kill % 2 and process.poll() is None and not any(run.glob(".partial-*/contents/*.ckpt")):
                        time.sleep(0.001)
                    process.kill()
            during += any(run.glob(".partial-*/contents/*.ckpt"))
            if process.returncode != (-9 if kill < count else 0):
                raise SystemExit(f"Run {kill + 1} ended with {process.returncode}.")
        first, second = (checkpoint.load(checkpoint.find(one)).state["gaussians"] for one in (config, run))
        print(f"{count} kills, {during} of them during a save, and {count} resumes.")
        report("tensors that differ", sum(not torch.equal(first[name], second[name]) for name in first), "", at_most=0)


def large(
    photos: int,
    width: int,
    height: int,
    methods: tuple[str, ...] = ("quark-gs", "quark-gs-fast", "quark-ldm"),
    steps: tuple[int, ...] = (900, 900, 90),
) -> None:
    """Trains on so many JPEGs. They are links to 25 generated ones, and each is decoded as a file of its own."""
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


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"kills": kills, "large": large})
