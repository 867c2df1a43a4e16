"""quark-ldm's matching prior alone, through ns-eval, beside a plane sweep in PyTorch."""

import runpy
import tempfile
import time
from pathlib import Path

import tyro

from benchmarks.figures import report
from tests.support.commands import evaluate, train


def main(data: list[Path], baseline: Path | None = None) -> None:
    """
    Args:
        data: Captures in nerfstudio's format.
        baseline: A Python file whose `score(capture)` returns its mean PSNR on every 8th photo, calling its
            `sweep` once for each. Only those calls are timed.
    """
    for capture in data:
        with tempfile.TemporaryDirectory() as scratch:
            scores = evaluate(train("quark-ldm", capture, Path(scratch), 0, "--pipeline.model.weights", "none")[0])
        report(f"{capture.name}, quark-ldm", scores["psnr"], "dB")
        report(f"{capture.name}, quark-ldm", 1000 / scores["fps"], "ms a frame")
        if baseline:
            psnr, seconds = _run_baseline(baseline, capture)
            report(f"{capture.name}, baseline", psnr, "dB")
            report(f"{capture.name}, baseline", 1000 * seconds, "ms a frame")
            report(f"{capture.name}, gain", scores["psnr"] - psnr, "dB", at_least=-1)
            report(f"{capture.name}, speed-up", seconds * scores["fps"], "×", at_least=10)


def _run_baseline(path: Path, capture: Path) -> tuple[float, float]:
    score, times = runpy.run_path(str(path))["score"], []
    sweep = score.__globals__["sweep"]

    def timed(*arguments: object) -> object:
        start = time.perf_counter()
        image = sweep(*arguments)
        times.append(time.perf_counter() - start)
        return image

    score.__globals__["sweep"] = timed
    return score(capture), sum(times) / len(times)


if __name__ == "__main__":
    tyro.cli(main)
