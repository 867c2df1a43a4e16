"""The demo's wall time, and its capture seeded at random beside the same run from its points."""

import os
import tempfile
from pathlib import Path

from benchmarks.figures import report
from quark_cli.demo import SPLAT_STEPS
from tests.support.commands import evaluate, run, train


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["NUMBA_CACHE_DIR"] = os.environ["XDG_CACHE_HOME"] = name  # A first run compiles every kernel.
        report("quark demo", run("quark", "demo", "--output-dir", scratch, "--no-viewer").seconds, "s", at_most=240)
        del os.environ["XDG_CACHE_HOME"]
        from_points = evaluate(next(scratch.glob("demo/quark-gs/*/config.yml")))["psnr"]
        config, _ = train(
            "quark-gs", scratch / "demo/capture", scratch, SPLAT_STEPS, "--pipeline.model.random-init", True
        )
        at_random = evaluate(config)["psnr"]
    report("seeded from its points", from_points, "dB")
    report("seeded at random", at_random, "dB")
    report("loss", from_points - at_random, "dB", at_most=1)


if __name__ == "__main__":
    main()
