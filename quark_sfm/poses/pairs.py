"""Choosing which images to match: those near in sequence, and those that image retrieval finds similar."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from quark_sfm.inputs.images import InputImage

Pair = tuple[int, int]
"""The indices of two images, the lower first."""

_SEQUENTIAL_OFFSETS = 1, 2, 3, 5, 8
"""Each image is matched to those this many places later. The far ones give wide baselines."""
_DISTANT_PER_OFFSET = 8
"""Distant pairs start this many times within their own offset, so that all of them add one pair for each image."""
_RETRIEVED = 3
"""Each image is matched to this many of the most similar, which closes loops."""
_RETRIEVED_ELSEWHERE = 2
"""It is also matched to this many from other sequences, since a frame's most similar images are its own neighbours."""
_RETRIEVED_ON_RETRY = 40
"""An image that was not placed is matched to this many, since its place in the sequence evidently meant little."""
_RETRIEVED_ELSEWHERE_ON_RETRY = 10
"""And to this many from other sequences, in case the whole of its own was not placed."""
_DESCRIPTOR_SIZE = 12, 12
"""The width and height, in pixels, of the thumbnail that serves as an image's global descriptor."""


class PairSelector:
    """Proposes pairs among `images`, whose files are in `folder`."""

    def __init__(self, images: list[InputImage], folder: Path) -> None:
        self._descriptors = np.stack([_descriptor(folder / image.name) for image in images])
        self._sequences = np.unique([image.sequence for image in images], return_inverse=True)[1]

    def initial(self) -> set[Pair]:
        """Returns the few pairs for each image that are enough for most captures."""
        count = len(self._descriptors)
        pairs = {(index, index + offset) for offset in _SEQUENTIAL_OFFSETS for index in range(count - offset)}
        return pairs | self._retrieved(range(count), _RETRIEVED, _RETRIEVED_ELSEWHERE)

    def distant(self) -> set[Pair]:
        """Returns pairs that are ever further apart in sequence, for a camera that moves little between images."""
        count, offset, pairs = len(self._descriptors), 2 * _SEQUENTIAL_OFFSETS[-1], set()
        while offset < count:
            pairs |= {(index, index + offset) for index in range(0, count - offset, offset // _DISTANT_PER_OFFSET)}
            offset *= 2
        return pairs

    def retry(self, unplaced: list[int]) -> set[Pair]:
        """Returns many more pairs for the images that the initial ones did not place."""
        return self._retrieved(unplaced, _RETRIEVED_ON_RETRY, _RETRIEVED_ELSEWHERE_ON_RETRY)

    def _retrieved(self, queries: Iterable[int], anywhere: int, elsewhere: int) -> set[Pair]:
        pairs = set()
        for query in queries:
            ranked = np.argsort(-(self._descriptors @ self._descriptors[query]))
            ranked = ranked[ranked != query]
            foreign = ranked[self._sequences[ranked] != self._sequences[query]]
            for other in (*ranked[:anywhere].tolist(), *foreign[:elsewhere].tolist()):
                pairs.add((min(query, other), max(query, other)))
        return pairs


def _descriptor(path: Path) -> np.ndarray:
    """Returns the thumbnail's values, normalised so that exposure does not count."""
    with Image.open(path) as image:
        image.draft(None, _DESCRIPTOR_SIZE)
        values = np.asarray(image.convert("RGB").resize(_DESCRIPTOR_SIZE), np.float32).ravel()
    return (values - values.mean()) / (values.std() + 1)
