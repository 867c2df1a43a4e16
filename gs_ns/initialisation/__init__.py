"""What a run starts from: its seeds, and its near plane."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from gs_ns import budget
from gs_ns.gaussians import Gaussians
from gs_ns.initialisation import from_points
from gs_ns.recipe import Recipe
from ns_common.camera import centres
from ns_common.capture import Capture
from ns_common.capture.sparse_points import Points, find_sparse_points
from ns_common.errors import UserError

_NEAR = 0.04
"""A share of the extent: the paper's 0.2 at the scale that COLMAP gives a scene."""
_SURVEYED_VIEWS, _SURVEYED_PIXELS = 48, 80_000
_BRIEF_VIEWS, _BRIEF_PIXELS, _BRIEF_EVERY = 16, 30_000, 20


def start(
    capture: Capture, recipe: Recipe, rng: np.random.Generator, device: torch.device, given: Gaussians | None
) -> tuple[Gaussians, float]:
    if recipe.random_init:
        capture = replace(capture, points=capture.points[:0], point_colours=capture.point_colours[:0])
    sparse_points = find_sparse_points(capture)
    seeds = _seeds(capture, sparse_points, recipe, rng, device) if given is None else given
    most = min(recipe.max_gaussians or len(seeds), budget.what_fits(device))
    if len(seeds) > most:
        print(f"Starting from {most:,} of {len(seeds):,} seeds, which is what max-gaussians and the memory allow.")
        seeds = seeds[torch.from_numpy(np.sort(rng.permutation(len(seeds))[:most]))]
    if not len(seeds):
        raise UserError("There is no Gaussian to start from, or no memory for one.")
    return seeds, _near_plane(capture, sparse_points)


def _seeds(
    capture: Capture, sparse_points: Points, recipe: Recipe, rng: np.random.Generator, device: torch.device
) -> Gaussians:
    if recipe.init_splats is not None:
        from gs_ns.initialisation.from_file import adopt

        return adopt(recipe.init_splats, capture)
    if recipe.quark_seeds and not recipe.random_init and len(capture.cameras) > 1:
        return _surveyed(capture, round(recipe.quark_seeds * budget.wanted(capture, recipe)), rng, device)
    points, colours = capture.points, capture.point_colours
    if not len(points):
        points, colours = from_points.random_points(capture, sparse_points, recipe.num_random, rng)
    return from_points.from_points(points, colours, capture.extent)


def _surveyed(capture: Capture, count: int, rng: np.random.Generator, device: torch.device) -> Gaussians:
    """The first step waits for this, so it is brief if the capture has points to fill its gaps."""
    from gs_ns.initialisation import from_quark

    views, pixels = _SURVEYED_VIEWS, _SURVEYED_PIXELS
    if len(capture.points):
        smallest = min(camera.width * camera.height for camera in capture.cameras)
        capture = capture.scaled(min(1.0, math.sqrt(pixels / smallest)))
        views, pixels = min(views, max(_BRIEF_VIEWS, len(capture.cameras) // _BRIEF_EVERY)), _BRIEF_PIXELS
    return from_quark.on_surfaces(from_quark.Synthesizer.of(capture, device), count, views, pixels, rng)


def _near_plane(capture: Capture, sparse_points: Points) -> float:
    """A long walk has a large extent, yet passes close to what it shows. So that limits the plane too."""
    clearance = np.median(KDTree(sparse_points).query(centres(capture.cameras), [10])[0])
    return min(_NEAR * capture.extent, 0.5 * float(clearance))
