"""What `quark export` and `quark view` take: a splat file, a splat run, or a scene that Quark draws.

Each kind gives its scene as splats, and as a volume of fused depth with the capture's world transform.
"""

from pathlib import Path

from gs_ns.formats import format_of, is_splat_file
from gs_ns.training import ENGINE
from ns_common.errors import UserError
from ns_common.limits import DEFAULT_SIDE
from quark_cli.runs import Run, is_run
from quark_cli.sources.quark import QuarkCapture, QuarkRun, QuarkScene
from quark_cli.sources.splats import SplatFile, SplatRun

__all__ = ["QuarkScene", "SplatFile", "SplatRun", "open_source"]


def open_source(
    path: Path, data: Path | None, weights: Path | None = None, max_photo_side: int = DEFAULT_SIDE
) -> SplatFile | SplatRun | QuarkScene:
    """Tells which kind is at `path`. `data` is for a run whose capture has moved, and the rest are for a capture."""
    if weights and (is_splat_file(path) or is_run(path)):
        raise UserError(f"--weights is for a capture, and {path} is not one.")
    if is_splat_file(path):
        return SplatFile(path)
    if is_run(path):
        run = Run.open(path)
        return SplatRun(run.state) if run.engine == ENGINE else QuarkRun(run, data)
    if path.is_file() and path.suffix.lower() != ".json":
        format_of(path)  # It refuses the file, and lists the suffixes that are known.
    return QuarkCapture(path, weights, max_photo_side)
