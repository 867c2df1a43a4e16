"""Fine-tuning's validation views, and the model selection that they decide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

_PHOTOS_PER_VALIDATION_VIEW = 9
"""About one photo in this many is a validation view."""
_MIN_VALIDATION_VIEWS = 2
"""Fewer give no standard error."""
_MAX_VALIDATION_VIEWS = 12
"""More would lengthen the selection and hardly sharpen it."""
_INTERPOLATIONS = 0.0, 0.5, 0.75, 1.0
"""The points tried on the line from the initial weights to the final ones. Those between often beat both ends."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """What a run could end with."""

    weights: dict[str, Tensor]
    guided: bool
    """Whether it draws with the depth points."""


def validation_views(count: int) -> list[int]:
    """Evenly spaced views among `count` photos. At least two photos are left to train on, so two photos give none."""
    wanted = np.clip(round(count / _PHOTOS_PER_VALIDATION_VIEW), _MIN_VALIDATION_VIEWS, _MAX_VALIDATION_VIEWS)
    chosen = min(int(wanted), count - 2)
    return [(2 * index + 1) * count // (2 * chosen) for index in range(chosen)]


def interpolations(initial: dict[str, Tensor], final: dict[str, Tensor]) -> list[dict[str, Tensor]]:
    """Weights on the line from `initial` to `final`, both ends included."""
    return [
        {name: torch.lerp(initial[name].to(value), value, share) for name, value in final.items()}
        for share in _INTERPOLATIONS
    ]


def select(
    fallbacks: Sequence[Candidate],
    candidates: Sequence[Candidate],
    psnrs: Callable[[Candidate], Float[np.ndarray, " views"]],
) -> Candidate:
    """The candidate whose mean gain over the best fallback most exceeds its standard error, or else that fallback."""
    scored = [(psnrs(fallback), fallback) for fallback in fallbacks]
    baseline, best = max(scored, key=lambda pair: np.nan_to_num(pair[0].mean()))
    best_margin = 0.0
    for candidate in candidates:
        gains = psnrs(candidate) - baseline
        if (margin := gains.mean() - gains.std() / max(1, len(gains) - 1) ** 0.5) > best_margin:
            best, best_margin = candidate, margin
    return best
