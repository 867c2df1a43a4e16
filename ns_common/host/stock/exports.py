"""Pointing from the sub-commands of `ns-export` that cannot take our runs to the `quark export` that can.

Those exporters cast rays or query a signed distance field, and neither engine does either. Most fail on an assertion
before they call the model, so no method that we could override sees them. The command line tells which one is running.
"""

import shlex
import sys
from argparse import ArgumentParser
from pathlib import Path

from ns_common.errors import UserError

_PROGRAMS = "ns-export", "exporter.py"
"""The exporter's name as a command, and when it is run with `python -m`."""
_REPLACEMENTS = {
    "pointcloud": ("points.ply", "--as", "points"),
    "poisson": ("mesh.ply", "--as", "mesh"),
    "tsdf": ("mesh.ply", "--as", "mesh"),
    "marching-cubes": ("mesh.ply", "--as", "mesh"),
    "gaussian-splat": ("splat.ply",),
}
"""For each sub-command, the file and the flags with which `quark export` does its job."""


def refuse_unsupported_export(has_gaussians: bool) -> None:
    """Raises a UserError that names the right command, if this process is an `ns-export` that would fail."""
    if len(sys.argv) < 2 or Path(sys.argv[0]).name not in _PROGRAMS:
        return
    exporter = sys.argv[1].replace("_", "-")
    if exporter not in _REPLACEMENTS or (exporter == "gaussian-splat" and has_gaussians):
        return
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--load-config", "--load_config", type=Path)
    parser.add_argument("--output-dir", "--output_dir", type=Path)
    given, _ = parser.parse_known_args(sys.argv[2:])
    name, *flags = _REPLACEMENTS[exporter]
    run, file = given.load_config.absolute().parent, given.output_dir.absolute() / name
    command = shlex.join(["quark", "export", str(run), str(file), *flags])
    raise UserError(f"`ns-export {exporter}` cannot export this method's runs. Use this instead: {command}")
