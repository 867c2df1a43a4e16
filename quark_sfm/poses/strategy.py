"""The order in which structure from motion's steps are tried, and the verdict on their result."""

from pathlib import Path

import numpy as np

from ns_common.errors import UserError
from quark_sfm.inputs.images import InputImage
from quark_sfm.poses.colmap import Report, Workspace
from quark_sfm.poses.model import SparseModel
from quark_sfm.poses.pairs import Pair, PairSelector
from quark_sfm.poses.parallax import parallax

MIN_IMAGES = 3
"""Two images always fit some pair of poses, so it takes a third to confirm them."""
SHOOTING_ADVICE = (
    "Walk round the subject instead of turning on the spot, in steps so small that each photo shares two thirds of "
    "its view with the last. Keep the scene still, the photos sharp and the zoom fixed. Plain walls, sky, glass and "
    "mirrors give nothing to match, so keep something with texture in every photo."
)

_RETRY_BELOW = 0.97
"""If a smaller share of the images is placed, the rest are matched to more images and the mapper runs again."""
_REFUSED_BELOW = 0.2
"""A model that has a smaller share of the images is not the scene that the user shot."""
_SAMPLED_PAIRS = 200
"""Parallax is measured on at most this many pairs, which takes a few seconds at most."""
_PARALLAX_QUANTILE = 0.9
"""A capture's parallax is this quantile of its pairs', since near neighbours in a video have little."""
_NO_PARALLAX = 0.002
"""In units of the longer side. So little is only the features' noise, and any model made of it would be false."""
_LITTLE_PARALLAX = 0.01
"""In units of the longer side. A hand-held panorama has about this much, and it is then why mapping fails."""
_PANORAMA = (
    "The photos were all taken from one spot, as for a panorama, so they have no parallax from which to find depth. "
    "Walk round the subject, or past it, instead of turning on the spot."
)


def find_poses(images: list[InputImage], folder: Path, scratch: Path, threads: int, report: Report) -> SparseModel:
    """Returns the largest model that the images in `folder` give, or raises a UserError that says why there is none."""
    workspace, selector = Workspace(images, folder, scratch, threads, report), PairSelector(images, folder)
    workspace.extract_features()
    workspace.match(pairs := selector.initial())
    found_parallax = _capture_parallax(workspace, pairs, default=np.inf)
    if found_parallax < _LITTLE_PARALLAX:  # The camera may only have moved slowly.
        workspace.match(distant := selector.distant() - pairs)
        pairs |= distant
        found_parallax = max(found_parallax, _capture_parallax(workspace, distant, default=0))
    if found_parallax < _NO_PARALLAX:
        raise UserError(_PANORAMA)

    model = workspace.reconstruct()
    if len(model.views) < _RETRY_BELOW * len(images):
        unplaced = [index for index, image in enumerate(images) if image.name not in model.views]
        workspace.match(selector.retry(unplaced) - pairs)
        model = max(model, workspace.reconstruct(), key=lambda model: len(model.views))
    if len(model.views) < max(MIN_IMAGES, int(_REFUSED_BELOW * len(images))):
        cause = _PANORAMA if found_parallax < _LITTLE_PARALLAX else SHOOTING_ADVICE
        raise UserError(f"Only {len(model.views)} of {len(images)} photos could be placed. {cause}")
    return model


def _capture_parallax(workspace: Workspace, pairs: set[Pair], default: float) -> float:
    """Returns the parallax of the pairs that have the most, or `default` if too few match to tell."""
    sample = np.random.default_rng(0).permutation(sorted(pairs))[:_SAMPLED_PAIRS]
    values = [parallax(matches) for matches in workspace.verified_matches(sample.tolist())]
    return float(np.quantile(values, _PARALLAX_QUANTILE)) if len(values) >= MIN_IMAGES - 1 else default
