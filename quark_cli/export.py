"""`quark export`: what a run has learned, as a file of its own."""

from pathlib import Path

from tyro.conf import Positional

from ns_common.errors import UserError


def export(run: Positional[Path], file: Positional[Path]) -> None:
    """Saves a quark-ldm run's weights, for use on any capture.

    Args:
        run: The run's folder, its config.yml, or one of its checkpoints.
        file: The .safetensors file to write.
    """
    from ns_common.host import checkpoint
    from quark_ns.training.training import ENGINE, trained_network
    from quark_ns.weights import save_weights

    if file.suffix.lower() != ".safetensors":
        raise UserError(f"{file} must end in .safetensors. `ns-export gaussian-splat` exports splats.")
    save_weights(trained_network(checkpoint.read(checkpoint.find(run), ENGINE)), file)
    print(f"Wrote {file}")
