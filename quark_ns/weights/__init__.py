"""Files of weights, and the ones that ship. MODEL_CARD.md describes those."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ns_common.errors import UserError
from ns_common.files import written
from quark_ns.network.presets import BY_TITLE, Preset
from quark_ns.network.quark import Quark
from quark_ns.weights.names import from_stored, from_version_1, to_stored

SHIPPED = Path(__file__).with_name("quark-ldm.safetensors")
"""The weights that come with the package."""
_FORMAT = "quark-ns weights"
"""The `format` in a file's metadata."""
_VERSION = "2"
"""The `version` that this release writes. Version 1 differs only in the names of some parameters."""


def save_weights(network: Quark, path: Path) -> None:
    """Writes a safetensors file, whose metadata names the network."""
    metadata = {"format": _FORMAT, "version": _VERSION, "network": network.preset.title}
    tensors = {name: value.contiguous() for name, value in to_stored(network.state_dict()).items()}
    with written(path) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def load_weights(path: Path = SHIPPED) -> Quark:
    """The network that the file names, with its weights, on the CPU."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            network = Quark(_preset(path, metadata))
            keys = {key: key for key in file.keys()}  # noqa: SIM118
            keys = from_version_1(keys) if metadata["version"] == "1" else keys
            expected = {name: list(value.shape) for name, value in to_stored(network.state_dict()).items()}
            found = {name: file.get_slice(key).get_shape() for name, key in keys.items()}
            for name in sorted(expected | found):
                if (shape := found.get(name, "nothing")) != (wanted := expected.get(name, "nothing")):
                    raise UserError(f"{path} has another shape: {shape} at {name}, where its network has {wanted}.")
            network.load_state_dict(from_stored({name: file.get_tensor(key) for name, key in keys.items()}))
    except OSError as error:
        raise UserError(f"Cannot read weights from {path}: {error}") from error
    except SafetensorError as error:
        raise UserError(f"{path} is truncated, or is not a safetensors file ({error}).") from error
    if not all(torch.isfinite(value).all() for value in network.parameters()):
        raise UserError(f"{path} holds weights that are not finite.")
    return network


def _preset(path: Path, metadata: dict[str, str]) -> Preset:
    if metadata.get("format") != _FORMAT:
        raise UserError(f"{path} does not hold quark-ldm weights. `quark export RUN FILE.safetensors` writes them.")
    if metadata.get("version") not in ("1", _VERSION):
        raise UserError(f"{path} has format version {metadata.get('version')}. Upgrade quark-ns to open it.")
    if metadata.get("network") not in BY_TITLE:
        raise UserError(f"{path} is for a network that this release lacks, {metadata.get('network')!r}.")
    return BY_TITLE[metadata["network"]]
