"""Files of weights, and the ones that ship. MODEL_CARD.md describes those."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ns_common.errors import UserError
from ns_common.files import written
from quark_ns.network.presets import BY_TITLE, Preset
from quark_ns.network.quark import Quark

SHIPPED = Path(__file__).with_name("quark-ldm.safetensors")
FORMAT, FORMAT_VERSION = "quark-ns weights", "1"


def save_weights(network: Quark, path: Path) -> None:
    metadata = {"format": FORMAT, "version": FORMAT_VERSION, "network": network.preset.title}
    with written(path) as scratch:
        scratch.write_bytes(save({name: value.contiguous() for name, value in network.state_dict().items()}, metadata))


def load_weights(path: Path = SHIPPED) -> Quark:
    """The network that the file names, on the CPU."""
    try:
        with safe_open(path, "pt") as file:
            network = Quark(_preset(path, file.metadata() or {}))
            expected = {name: list(value.shape) for name, value in network.state_dict().items()}
            found = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
            for name in sorted(expected | found):
                if (shape := found.get(name, "nothing")) != (wanted := expected.get(name, "nothing")):
                    raise UserError(f"{path} has another shape: {shape} at {name}, where its network has {wanted}.")
            network.load_state_dict({name: file.get_tensor(name) for name in found})
    except OSError as error:
        raise UserError(f"Cannot read weights from {path}: {error}") from error
    except SafetensorError as error:
        raise UserError(f"{path} is truncated, or is not a safetensors file ({error}).") from error
    if not all(torch.isfinite(value).all() for value in network.parameters()):
        raise UserError(f"{path} holds weights that are not finite.")
    return network


def _preset(path: Path, metadata: dict[str, str]) -> Preset:
    if metadata.get("format") != FORMAT:
        raise UserError(f"{path} does not hold quark-ldm weights. `quark export RUN FILE.safetensors` writes them.")
    if metadata.get("version") != FORMAT_VERSION:
        raise UserError(f"{path} has format version {metadata.get('version')}. Upgrade quark-ns to open it.")
    if metadata.get("network") not in BY_TITLE:
        raise UserError(f"{path} is for a network that this release lacks, {metadata.get('network')!r}.")
    return BY_TITLE[metadata["network"]]
