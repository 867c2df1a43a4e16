"""`quark export`: what a run, a capture or a splat file holds, as a file that opens elsewhere."""

from pathlib import Path
from typing import Annotated, Literal

import tyro
from tyro.conf import Positional

from ns_common.errors import UserError


def export(
    source: Positional[Path],
    file: Positional[Path],
    kind: Annotated[Literal["splats", "points", "mesh"], tyro.conf.arg(name="as")] = "splats",
    frame: Literal["upright", "dataset"] = "upright",
    polish_steps: int | None = None,
    detail: int = 256,
    data: Path | None = None,
) -> None:
    """Writes splats, points, a mesh, or a quark-ldm run's weights.

    Args:
        source: A run, a capture or a splat file. Quark's view of a capture or of its own run is baked into splats.
        file: Splats go in .ply, .compressed.ply, .spz, .sog, .splat or .glb; points in .ply, .pcd or .xyzrgb; a mesh
            in .ply or .obj; and weights in .safetensors.
        kind: Points and meshes are fused from the depth that is drawn at the photos' cameras.
        frame: Upright in the format's usual viewers, or in the capture's own coordinates and units.
        polish_steps: Training steps after a bake. By default 600; 0 keeps Quark's surfaces as they are.
        detail: For points and meshes, the voxels in the scene's usual distance from a camera.
        data: The run's capture, if it has moved. Only a quark-ldm run needs its capture.
    """
    import numpy as np

    from gs_ns.editing import mesh
    from gs_ns.formats import RUB, format_of, save_splats
    from quark_cli import sources

    if not source.exists():
        raise UserError(f"There is no run, capture or splat file at {source}.")
    if file.exists() and file.samefile(source):
        raise UserError(f"{file} is the source. Name another file.")
    if (polish_steps or 0) < 0 or not 16 <= detail <= 2048:
        raise UserError("--polish-steps must be at least 0, and --detail from 16 to 2048.")

    if file.suffix.lower() == ".safetensors" and kind == "splats":
        _export_weights(source, file)
    elif kind == "splats":
        axes = format_of(file).axes
        splats, upright, own = sources.open_source(source, data).splats(polish_steps)
        save_splats(splats.moved(axes @ upright if frame == "upright" else own), file)
    else:
        if file.suffix.lower() not in mesh.SUFFIXES[kind]:
            raise UserError(f"With --as {kind}, {file} must end in one of {', '.join(mesh.SUFFIXES[kind])}.")
        volume, own = sources.open_source(source, data).fused(detail)
        axes = RUB if file.suffix.lower() == ".obj" else np.eye(4)
        mesh.save(volume, kind, axes if frame == "upright" else own, file)
    print(f"Wrote {file}")


def _export_weights(run: Path, file: Path) -> None:
    from ns_common.training import checkpoint
    from quark_ns.training.training import ENGINE, trained_network
    from quark_ns.weights import save_weights

    save_weights(trained_network(checkpoint.read(checkpoint.find(run), ENGINE)), file)
