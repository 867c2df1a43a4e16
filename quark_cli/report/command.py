"""`quark report`: one HTML page, which needs no other file, on how some runs did."""

from pathlib import Path

from tyro.conf import Positional

from ns_common.errors import UserError


def report(
    runs: Positional[list[Path]], output: Path = Path("report.html"), data: Path | None = None, lpips: bool = True
) -> None:
    """Shows held-out photos beside their renders and errors, with scores and curves. The page holds the photos.

    Args:
        runs: Their folders.
        output: The page to write.
        data: Their capture, if it has moved.
        lpips: Score with LPIPS too, which needs a download and most of the time.
    """
    from ns_common.files import written
    from quark_cli.report.page import page
    from quark_cli.report.scoring import assess
    from quark_cli.runs import Run

    if not runs:
        raise UserError("Name at least one run.")
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output must end in .html, and {output} does not.")
    opened = list(map(Run.open, runs))
    text = page([assess(run, data, lpips) for run in opened])
    with written(output) as scratch:
        scratch.write_text(text, "utf8", "replace")
    print(f"Wrote {output}")
