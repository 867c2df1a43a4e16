"""The names under which parameters are stored, in files of weights and in checkpoints.

A stored name is a path such as `sweep.first.second.bias`. Each of its words comes from the table here and not from
the attribute, so renaming an attribute changes no file, and a new attribute cannot be saved until it is listed.
"""

from collections.abc import Mapping
from typing import TypeVar

Value = TypeVar("Value")

_STORED_WORDS = {
    # The parts of the network.
    "encoder": "encoder",
    "ray_maps": "ray_maps",
    "initial_volume": "initial_volume",
    "steps": "steps",
    "sweep": "sweep",
    "depth_stage": "depth_stage",
    "layer_stage": "layer_stage",
    "blending": "blending",
    "geometry": "geometry",
    "blend": "blend",
    # The encoder, and Update & Fuse.
    "stem": "stem",
    "levels": "levels",
    "collapse": "collapse",
    "residual": "residual",
    "linear": "linear",
    "appearance": "appearance",
    "update": "update",
    "cost_features": "cost_features",
    "fusion": "fusion",
    "scores": "scores",
    "query": "query",
    "output": "output",
    # The matching prior.
    "costs": "costs",
    "depth_cues": "depth_cues",
    "means": "means",
    "downs": "downs",
    "direct": "direct",
    "correction": "correction",
    "log_temperature": "log_temperature",
    "embedding": "embedding",
    "hypotheses": "hypotheses",
    "context": "context",
    "body": "body",
    "head": "head",
    "colours": "colours",
    "per_view": "per_view",
    "pooled": "pooled",
    "merge": "merge",
    # Blocks and layers.
    "blocks": "blocks",
    "first": "first",
    "second": "second",
    "down": "down",
    "up": "up",
    "weight": "weight",
    "bias": "bias",
}
"""From an attribute of the network to its stored word. Only the left side may change within a format version."""

_RENAMED_SINCE_VERSION_1 = {
    "start": "initial_volume",
    "narrowing": "depth_stage",
    "layering": "layer_stage",
    "evidence": "cost_features",
    "hints": "depth_cues",
    "softening": "log_temperature",
    "intake": "embedding",
    "shape": "hypotheses",
    "own": "per_view",
    "others": "pooled",
    "together": "merge",
}
"""From a stored word of version 1 to that of version 2, where the two differ."""


def to_stored(named: Mapping[str, Value]) -> dict[str, Value]:
    """Turns keys from the network's own parameter names into stored ones."""
    if unlisted := {word for name in named for word in name.split(".") if not word.isdigit()} - _STORED_WORDS.keys():
        raise KeyError(f"These attributes have no stored name in {__name__}: {', '.join(sorted(unlisted))}")
    return _renamed(named, _STORED_WORDS)


def from_stored(stored: Mapping[str, Value]) -> dict[str, Value]:
    """The inverse of `to_stored`."""
    return _renamed(stored, {word: attribute for attribute, word in _STORED_WORDS.items()})


def from_version_1(stored: Mapping[str, Value]) -> dict[str, Value]:
    """Turns keys from version 1's stored names into the present ones."""
    return _renamed(stored, _RENAMED_SINCE_VERSION_1)


def _renamed(named: Mapping[str, Value], words: Mapping[str, str]) -> dict[str, Value]:
    return {".".join(words.get(word, word) for word in name.split(".")): value for name, value in named.items()}
