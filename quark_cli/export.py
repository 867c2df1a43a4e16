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
        frame: Upright in the format's usual viewers, or in the capture's own coordinates and units. Map
            coordinates are written relative to a round offset, which is stored in FILE.offset.json.
        polish_steps: Training steps after a bake. By default 600; 0 keeps Quark's surfaces as they are.
        detail: For points and meshes, how many voxels make the scene's median depth.
        data: The run's capture, if it has moved. Only a quark-ldm run needs its capture.
    """
    from gs_ns.editing.export import export_geometry, export_splats
    from gs_ns.formats import format_of
    from gs_ns.formats.coordinates import offset_path
    from gs_ns.formats.geometry import SUFFIXES
    from quark_cli.sources import open_source

    if not source.exists():
        raise UserError(f"There is no run, capture or splat file at {source}.")
    if file.exists() and file.samefile(source):
        raise UserError(f"{file} is the source. Name another file.")
    if (polish_steps or 0) < 0 or not 16 <= detail <= 2048:
        raise UserError("--polish-steps must be at least 0, and --detail from 16 to 2048.")

    if kind == "splats" and file.suffix.lower() == ".safetensors":
        _export_weights(source, file)
        print(f"Wrote {file}")
        return
    if kind == "splats":
        format_of(file)  # An unknown suffix is refused before the bake, and not after it.
        offset = export_splats(open_source(source, data).splats(polish_steps), file, frame)
    else:
        if file.suffix.lower() not in SUFFIXES[kind]:
            raise UserError(f"With --as {kind}, {file} must end in one of {', '.join(SUFFIXES[kind])}.")
        volume, world_transform = open_source(source, data).fused(detail)
        offset = export_geometry(volume, world_transform, kind, file, frame)
    print(f"Wrote {file}")
    if any(offset):
        print(
            f"Its positions are relative to ({', '.join(f'{value:.15g}' for value in offset)}), since map coordinates "
            f"would lose their detail. That offset is stored in {offset_path(file)}; keep the two together."
        )


def _export_weights(run: Path, file: Path) -> None:
    from ns_common.training import checkpoint
    from quark_ns.training.training import ENGINE, trained_network
    from quark_ns.weights import save_weights

    save_weights(trained_network(checkpoint.read(checkpoint.find(run), ENGINE)), file)
