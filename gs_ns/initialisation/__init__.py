"""What a run starts from: its first Gaussians, which are called seeds, its extent and its near plane."""

import math
from dataclasses import replace

import numpy as np
import torch

from gs_ns import budget
from gs_ns.gaussians import Gaussians
from gs_ns.initialisation import from_points
from gs_ns.initialisation.lengths import near_plane, scene_extent
from gs_ns.recipe import Recipe
from ns_common.capture import Capture
from ns_common.capture.sparse_points import find_sparse_points
from ns_common.errors import UserError

_DEPTH_MAPS = 48
"""The views for which Quark makes a depth map if the capture has no points, and the most otherwise."""
_DEPTH_MAP_PIXELS = 80_000
"""The pixels in each of those depth maps."""
_FEWEST_QUICK_DEPTH_MAPS = 16
"""The fewest depth maps if the capture has points, which fill the gaps between them."""
_PHOTOS_PER_QUICK_DEPTH_MAP = 20
"""Beyond those fewest, a capture with points gets a depth map for each so many photos."""
_QUICK_DEPTH_MAP_PIXELS = 30_000
"""The pixels in each depth map if the capture has points. The first step waits for them."""


def initialise(
    capture: Capture, recipe: Recipe, rng: np.random.Generator, device: torch.device, given: Gaussians | None
) -> tuple[Gaussians, float, float]:
    """Returns the seeds, the extent and the near plane. The seeds are those `given`, or else the recipe's."""
    if recipe.random_init:
        capture = replace(capture, points=capture.points[:0], point_colours=capture.point_colours[:0])
    extent = scene_extent(capture)
    near = near_plane(capture, extent)
    seeds = _seeds(capture, extent, recipe, rng, device) if given is None else given
    max_count = min(recipe.max_gaussians or len(seeds), budget.what_fits(device))
    if len(seeds) > max_count:
        print(f"Starting from {max_count:,} of {len(seeds):,} seeds, which is what max-gaussians and the memory allow.")
        seeds = seeds[torch.from_numpy(np.sort(rng.permutation(len(seeds))[:max_count]))]
    if not len(seeds):
        raise UserError("There is no Gaussian to start from, or no memory for one.")
    return seeds, extent, near


def _seeds(
    capture: Capture, extent: float, recipe: Recipe, rng: np.random.Generator, device: torch.device
) -> Gaussians:
    if recipe.init_splats is not None:
        from gs_ns.initialisation.from_file import load_seeds

        return load_seeds(recipe.init_splats, capture)
    if recipe.quark_seeds and not recipe.random_init and len(capture.cameras) > 1:
        return _from_depth_maps(capture, round(recipe.quark_seeds * budget.wanted(capture, recipe)), rng, device)
    points, colours = capture.points, capture.point_colours
    if not len(points):
        points, colours = from_points.random_points(capture, find_sparse_points(capture), recipe.num_random, rng)
    return from_points.from_points(points, colours, extent)


def _from_depth_maps(capture: Capture, count: int, rng: np.random.Generator, device: torch.device) -> Gaussians:
    """Seeds on Quark's depth maps, which are fewer and smaller if the capture has points."""
    from gs_ns.initialisation import from_quark

    views, pixels = _DEPTH_MAPS, _DEPTH_MAP_PIXELS
    if len(capture.points):
        smallest = min(camera.width * camera.height for camera in capture.cameras)
        capture = capture.scaled(min(1.0, math.sqrt(pixels / smallest)))
        views = min(views, max(_FEWEST_QUICK_DEPTH_MAPS, len(capture.cameras) // _PHOTOS_PER_QUICK_DEPTH_MAP))
        pixels = _QUICK_DEPTH_MAP_PIXELS
    return from_quark.on_surfaces(from_quark.Synthesizer.of(capture, device), count, views, pixels, rng)
