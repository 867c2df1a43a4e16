"""The quality of the splat methods' scenes, on held-out photos."""

import json
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
from scipy.spatial.transform import Rotation
from websockets.exceptions import WebSocketException

from benchmarks.figures import median_seconds, report, score_splats
from gs_ns.recipe import FAST_RECIPE, FAST_STEPS, STEPS, LearningRates, Recipe
from gs_ns.training import SplatTraining
from gs_ns.training.state import trained_cameras, trained_splats
from ns_common.capture import Capture
from ns_common.procedural.courtyard import photograph
from ns_common.training import Plan, State, checkpoint
from ns_common.training.history import read_history
from quark_cli import commands
from quark_cli.runs import Run
from tests.support.commands import evaluate, read_split, run, train
from tests.support.independent_renderer import score_ply
from tests.support.viewer_client import address_of, connected

_SHORT_RUN = 7000
"""The steps of the paper's short run."""
_PSNR_TARGETS = {"mip360_garden": 26.0, "db_drjohnson": 26.0}
"""The least PSNR after that run, in dB."""
_MEMORY_TARGETS = {"mip360_garden": 12.0}
"""The most memory that it may take, in GB."""
_SHORT_BASELINE = 0.03
"""The share of an orbit that the generated capture covers. Its scene lies 13 times the cameras' spread away."""
_POSE_ERROR = np.radians(0.3)
"""The angle by which each training camera is rotated, for pose refinement to undo."""
_SHORT_RUN_CHECKPOINT = _SHORT_RUN - 2
"""Counted from 0, the last step before a longer run densifies once more than the short run does."""
_SECONDS_PER_VIEW = 10
"""How long the viewer's client looks from one place."""
_VIEWS_PER_CONNECTION = 12
"""The places that it looks from before it connects anew."""
_WITHOUT = {
    "nothing": FAST_RECIPE,
    "the budget": replace(
        FAST_RECIPE, densification="paper", use_absgrad=False, densify_grad_thresh=Recipe.densify_grad_thresh
    ),
    "absgrad": replace(FAST_RECIPE, use_absgrad=False, densify_grad_thresh=Recipe.densify_grad_thresh / 2),
    "the ramp of resolution": replace(FAST_RECIPE, num_downscales=0),
    "lazy Adam": replace(FAST_RECIPE, lazy_adam=False),
    "Quark's seeds": replace(FAST_RECIPE, quark_seeds=0),
    "the higher learning rates": replace(FAST_RECIPE, learning_rates=LearningRates(means_decay_steps=FAST_STEPS)),
}
"""The fast preset whole, and without each of its ideas."""


def splat_paper(data: Path, steps: int = _SHORT_RUN, output_dir: Path = Path("outputs")) -> None:
    """quark-gs after the paper's short run: its scores, time and memory, and its exported PLY drawn by other code.

    Args:
        data: A capture in nerfstudio's format.
        steps: The length of the run.
        output_dir: Where the run is kept.
    """
    config, training = train("quark-gs", data, output_dir, steps)
    report("training", training.seconds / 60, "minutes")
    report("peak memory", training.peak_gb, "GB", at_most=_MEMORY_TARGETS.get(data.name))
    scores = evaluate(config)
    report("PSNR", scores["psnr"], "dB", at_least=_PSNR_TARGETS.get(data.name))
    for name in "ssim", "lpips", "fps":
        report(name, scores[name], "")
    export = run("ns-export", "gaussian-splat", "--load-config", config, "--output-dir", config.parent)
    report("ns-export", export.seconds, "s")
    psnr = score_ply(config.with_name("splat.ply"), config.with_name("dataparser_transforms.json"), data)
    report("the PLY's PSNR", psnr, "dB")
    report("its distance from ns-eval's", abs(psnr - scores["psnr"]), "dB", at_most=0.3)


def splat_reset(data: tuple[Path, ...] = (), side: int = 256, steps: int = 4000) -> None:
    """quark-gs just before its first opacity reset and well after it, when pruning by size has begun.

    A generated capture with a short baseline is run first, and then the given ones.

    Args:
        data: Captures.
        side: Photos are shrunk to this longer side, in pixels.
        steps: The length of each run.
    """
    generated = photograph(24, side, side * 3 // 4, turn=_SHORT_BASELINE)
    views = range(len(generated.cameras))
    _across_reset(
        "generated", generated.subset(view for view in views if view % 8), generated.subset(views[::8]), steps
    )
    for path in data:
        split = read_split(path)
        scale = min(1.0, side / max(split[0].cameras[0].width, split[0].cameras[0].height))
        capture, held_out = (_in_memory(one, scale) for one in split)
        _across_reset(path.name, capture, held_out, steps)


def _across_reset(name: str, capture: Capture, held_out: Capture, steps: int) -> None:
    training, scores = SplatTraining(capture, Recipe(), Plan(steps)), []
    for last_step in training.recipe.reset_every - 1, steps:
        while training.steps_done < last_step:
            training.step()
        scores.append(score_splats(training.splats, held_out))
    before, after = scores
    report(f"{name}, from {before:.2f} to {after:.2f} dB", after - before, "dB", at_least=-0.5)


def _in_memory(capture: Capture, scale: float) -> Capture:
    """The capture with its photos scaled once, and not at each use."""
    scaled = capture.scaled(scale)
    return replace(scaled, photos=list(scaled.photos))


def splat_fast(data: list[Path], output_dir: Path = Path("outputs"), baseline: bool = True) -> None:
    """quark-gs-fast beside quark-gs at 7,000 steps: PSNR, time and count, through ns-train.

    Args:
        data: Captures.
        output_dir: Where the runs are kept.
        baseline: Also run quark-gs, which takes most of the time.
    """
    methods = [("quark-gs-fast", None), ("quark-gs", _SHORT_RUN)][: 1 + baseline]
    rows = np.array([[_train_and_score(*method, capture, output_dir) for method in methods] for capture in data])
    if baseline:
        (psnr, minutes, count), (their_psnr, their_minutes, their_count) = rows.transpose(1, 2, 0)
        report("mean gain", (psnr - their_psnr).mean(), "dB", at_least=0)
        report("least gain", (psnr - their_psnr).min(), "dB", at_least=-0.3)
        report("time", minutes.sum() / their_minutes.sum(), "of quark-gs's", at_most=0.25)
        report("  at worst", (minutes / their_minutes).max(), "of quark-gs's", at_most=0.25)
        report("Gaussians", count.sum() / their_count.sum(), "of quark-gs's", at_most=0.5)
        report("  at worst", (count / their_count).max(), "of quark-gs's", at_most=0.5)


def _train_and_score(method: str, steps: int | None, capture: Path, output_dir: Path) -> tuple[float, float, float]:
    """The run's PSNR, its minutes and its count of Gaussians."""
    config, finished = train(method, capture, output_dir, steps)
    stored, count = Run.open(config), read_history(config.parent)[-1]["gaussian_count"]
    scores = stored.pipeline(None).get_average_eval_image_metrics(with_lpips=False)
    print(
        f"{capture.name}, {method}: {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}, "
        f"{finished.seconds / 60:.2f} min, {finished.peak_gb:.1f} GB, {count:,} Gaussians, {scores['fps']:.0f} fps",
        flush=True,
    )
    if method == "quark-gs-fast" and capture.name == "mip360_garden":
        _report_drawing(stored.state)
    return scores["psnr"], finished.seconds / 60, count


def _report_drawing(state: State) -> None:
    splats, cameras = trained_splats(state), trained_cameras(state)[::16]
    for size, target in ((648, 420), 20), ((1920, 1080), 5):
        draws = [partial(splats.render, camera.resized(*size)) for camera in cameras]
        seconds = np.mean([median_seconds(draw, 1) for draw in draws])
        report("  drawing at {}×{}".format(*size), 1 / float(seconds), "fps", at_least=target)


def splat_ideas(data: Path, scale: float = 0.5) -> None:
    """What each of quark-gs-fast's ideas gives: the preset whole, and then without that one.

    Times are the process's own, seeding included. Set OMP_NUM_THREADS=1, since idle threads spin.

    Args:
        data: A capture.
        scale: The factor on its photos' sides.
    """
    capture, held_out = (_in_memory(one, scale) for one in read_split(data))
    SplatTraining(capture.subset(range(3)), FAST_RECIPE, Plan(1)).step()  # It loads the kernels.
    for name, recipe in _WITHOUT.items():
        start = time.process_time()
        training = SplatTraining(capture, recipe, Plan(FAST_STEPS))
        for _ in range(FAST_STEPS):
            training.step()
        seconds, splats = time.process_time() - start, training.splats
        psnr = score_splats(splats, held_out)
        print(f"without {name}: {psnr:.2f} dB, {seconds:.0f} s, {len(splats):,} Gaussians", flush=True)


def splat_features(data: Path | None = None, uneven: Path | None = None, steps: int = FAST_STEPS) -> None:
    """What pose refinement, the bilateral grid and antialiasing gain in quark-gs-fast, through ns-train and ns-eval.

    Args:
        data: A capture with a transforms.json, for poses and antialiasing.
        uneven: A capture whose exposure varies. The target is for Tanks and Temples' train.
        steps: The length of each run.
    """
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def fit(capture: Path, *flags: object) -> Path:
            return train("quark-gs-fast", capture, scratch / "runs", steps, *flags)[0]

        if data:
            clean, rotated = fit(data), _rotated(data.absolute(), scratch / "rotated")
            refined = fit(rotated, "--pipeline.model.camera-optimizer.mode", "SO3xR3")
            true, lost, won = (evaluate(config)["psnr"] for config in (clean, fit(rotated), refined))
            report(
                f"true poses {true:.2f}, rotated {lost:.2f}, refined {won:.2f} dB",
                (won - lost) / (true - lost),
                "won back",
                2 / 3,
            )
            classic, smooth = map(_at_a_quarter, (clean, fit(data, "--pipeline.model.rasterize-mode", "antialiased")))
            report(
                f"at a quarter, classic {classic:.2f}, antialiased {smooth:.2f} dB", smooth - classic, "dB", at_least=2
            )
        if uneven:
            flags = "--pipeline.model.color-corrected-metrics", True, "--pipeline.model.use-bilateral-grid"
            plain, gridded = (evaluate(fit(uneven, *flags, on)) for on in (False, True))
            print(
                *(
                    f"{name}: {plain[name]:.2f} without the grid, {gridded[name]:.2f} with it."
                    for name in ("psnr", "cc_psnr")
                )
            )
            report("the bilateral grid, colour-corrected", gridded["cc_psnr"] - plain["cc_psnr"], "dB", at_least=1)


def _rotated(data: Path, folder: Path) -> Path:
    """A copy whose training cameras are each rotated about a random axis."""
    meta, rng = json.loads((data / "transforms.json").read_text()), np.random.default_rng(0)
    for index, frame in enumerate(sorted(meta["frames"], key=lambda frame: frame["file_path"])):
        pose, rotation = (
            np.array(frame["transform_matrix"]),
            Rotation.random(rng=rng).apply([_POSE_ERROR * bool(index % 8), 0, 0]),
        )
        pose[:3, :3] = Rotation.from_rotvec(rotation).as_matrix() @ pose[:3, :3]
        frame["transform_matrix"] = pose.tolist()
    folder.mkdir()
    for part in set(data.iterdir()) - {data / "transforms.json"}:
        (folder / part.name).symlink_to(part)
    (folder / "transforms.json").write_text(json.dumps(meta))
    return folder


def _at_a_quarter(config: Path) -> float:
    """The run's PSNR when it is drawn and scored at a quarter of the size that it trained at."""
    config.write_text(config.read_text().replace("camera_res_scale_factor: 1.0", "camera_res_scale_factor: 0.25"))
    return evaluate(config)["psnr"]


def splat_long_run(data: Path, output_dir: Path) -> None:
    """The paper's full run with the viewer open: its score beside that at 7,000 steps, and its memory.

    A client looks from another photo's place every 10 seconds, and connects anew every two minutes.

    Args:
        data: A capture.
        output_dir: A new folder for the run.
    """
    (training, held_out), folder = read_split(data), output_dir / "long/quark-gs/run"
    place = "--output-dir", output_dir, "--experiment-name", "long", "--timestamp", "run"
    saves = "--steps-per-save", _SHORT_RUN_CHECKPOINT, "--save-only-latest-checkpoint", False
    cameras, pictures, memory = cycle(training.cameras), 0, {}
    with commands.start("ns-train", "quark-gs", "--data", data, *place, *saves, stdout=subprocess.PIPE) as process:
        address = address_of(process)
        while process.poll() is None:
            with suppress(WebSocketException, OSError), connected(address) as client:
                for _ in range(_VIEWS_PER_CONNECTION):
                    client.move(next(cameras))
                    for row in read_history(folder)[-1:]:
                        memory[row["step"]] = row["gaussian_count"], psutil.Process(process.pid).memory_info().rss / 1e9
                    time.sleep(_SECONDS_PER_VIEW)
                    pictures += len(client.pictures)
                    client.pictures.clear()
    if process.returncode:
        raise SystemExit(f"The run ended with {process.returncode}.")
    for step, (count, used) in list(memory.items())[:: 1 + len(memory) // 12]:
        print(f"step {step:,}: {count:,} Gaussians, {used:.2f} GB")
    print(f"The viewer sent {pictures:,} pictures.")
    settled = [used for step, (_, used) in memory.items() if step > Recipe.stop_split_at]
    report("memory's growth once the count is fixed", max(settled) / settled[0], "×", at_most=1.05)
    short, full = (
        score_splats(trained_splats(Run.open(checkpoint.path_for(folder / checkpoint.FOLDER, step)).state), held_out)
        for step in (_SHORT_RUN_CHECKPOINT, STEPS - 1)
    )
    report("PSNR at 7,000 steps", short, "dB")
    report("PSNR at 30,000", full, "dB", at_least=round(short, 2))


BENCHMARKS = (splat_paper, splat_reset, splat_fast, splat_ideas, splat_features, splat_long_run)
