"""quark-gs after the paper's short run: its scores, time and memory, and its exported PLY drawn by other code."""

from pathlib import Path

import tyro

from benchmarks.figures import report
from tests.support.commands import evaluate, run, train
from tests.support.independent_renderer import score_ply

PSNR_TARGETS = {"mip360_garden": 26.0, "db_drjohnson": 26.0}
MEMORY_TARGETS = {"mip360_garden": 12.0}


def main(data: Path, steps: int = 7000, output_dir: Path = Path("outputs")) -> None:
    """
    Args:
        data: A capture in nerfstudio's format.
        steps: The length of the run.
        output_dir: Where the run is kept.
    """
    config, training = train("quark-gs", data, output_dir, steps)
    report("training", training.seconds / 60, "minutes")
    report("peak memory", training.peak_gb, "GB", at_most=MEMORY_TARGETS.get(data.name))
    scores = evaluate(config)
    report("PSNR", scores["psnr"], "dB", at_least=PSNR_TARGETS.get(data.name))
    for name in "ssim", "lpips", "fps":
        report(name, scores[name], "")
    export = run("ns-export", "gaussian-splat", "--load-config", config, "--output-dir", config.parent)
    report("ns-export", export.seconds, "s")
    psnr = score_ply(config.with_name("splat.ply"), config.with_name("dataparser_transforms.json"), data)
    report("the PLY's PSNR", psnr, "dB")
    report("its distance from ns-eval's", abs(psnr - scores["psnr"]), "dB", at_most=0.3)


if __name__ == "__main__":
    tyro.cli(main)
