"""Estimating which way is up from the cameras' rotations and the scene's planes.

People pitch a camera freely but hardly roll it, so up is perpendicular to every image's horizontal axis. That fixes
it if the cameras face several ways. If they all face one way, as on a straight walk, it leaves the pitch open, which
is then taken from the ground or, failing that, from the mean of the images' up vectors. An image may be stored on its
side or upside down, so each takes the quarter turn that suits a candidate for up best, at a cost.
"""

import numpy as np
from jaxtyping import Float, Int

_CANDIDATES = 4000
"""Directions that are tried, evenly spread over the sphere and about 3° apart."""
_CANDIDATES_PER_BATCH = 100
"""They are scored this many at a time, which bounds the memory for large captures."""
_ROLL_SCALE = np.sin(np.radians(3))
"""The sine of a hand-held camera's usual roll. It is the scale of a Cauchy loss, so tilted shots count for little."""
_ROLL_WEIGHT = 0.5
"""The weight of that loss. All costs are in units of the cost of a camera that looks straight down, 1 - cos(pitch)."""
_TURN_COSTS = np.array([0.0, 0.8, 1.1, 0.8])
"""The cost of an image's being stored 0 to 3 quarter turns from upright. Cameras that all face one plane are taken
to face a wall, unless about half are upside down, as those of a drone that flies to and fro seem to be."""
_GROUND_BONUS = 0.5
"""What a plane's normal saves as a candidate. It makes up for a pitch of 60°, so a wall is not taken for the ground."""
_GROUND_WEIGHT = 10.0
"""How much harder the ground's normal pulls than the mean up vector: it is off by about 8°, and that by about 25°."""
_REFINEMENTS = 20
"""Iterations of reweighted least squares, which has converged by then."""
_MIN_UPRIGHTNESS = np.cos(np.radians(50))
"""The cosine of the steepest pitch at which an image has an evident top. One that looks straight down has none."""
_MAX_ROLL = np.sin(np.radians(15))
"""The sine of the largest roll that an image may be left with, if it is to count as merely stored sideways."""


def estimate_up(rotations: Float[np.ndarray, "n 3 3"], normals: Float[np.ndarray, "p 3"]) -> Float[np.ndarray, "3"]:
    """Returns the unit up vector, from camera-to-world `rotations` and the `normals` of planes that may be ground."""
    tops = _image_tops(rotations)
    candidates = np.concatenate([normals, _fibonacci_sphere(_CANDIDATES)])
    batches = np.array_split(candidates, len(candidates) // _CANDIDATES_PER_BATCH)
    costs = np.concatenate([_costs(tops, batch).min(0).mean(0) for batch in batches])
    costs[: len(normals)] -= _GROUND_BONUS
    best = costs.argmin()
    up, images = candidates[best], np.arange(len(rotations))
    turns = _costs(tops, up[None])[..., 0].argmin(0)
    prior = _GROUND_WEIGHT * up if best < len(normals) else tops[turns, images].mean(0)
    return _refined(up, tops[(turns + 1) % 4, images], prior)


def quarter_turns(rotations: Float[np.ndarray, "n 3 3"], up: Float[np.ndarray, "3"]) -> Int[np.ndarray, " n"]:
    """Returns how many quarter turns anticlockwise set each image upright, which is 0 where that is not evident."""
    heights = _image_tops(rotations) @ up
    evident = (heights.max(0) > _MIN_UPRIGHTNESS) & (np.abs(heights).min(0) < _MAX_ROLL)
    return np.where(evident, heights.argmax(0), 0)


def _image_tops(rotations: Float[np.ndarray, "n 3 3"]) -> Float[np.ndarray, "4 n 3"]:
    """Returns the world direction of each image's top after 0 to 3 quarter turns anticlockwise."""
    right, down = rotations[:, :, 0], rotations[:, :, 1]
    return np.stack([-down, right, down, -right])


def _costs(tops: Float[np.ndarray, "4 n 3"], candidates: Float[np.ndarray, "c 3"]) -> Float[np.ndarray, "4 n c"]:
    """Returns the cost of each turn of each image, were each of the candidates up."""
    heights = tops @ candidates.T
    rolls = np.roll(heights, 1, axis=0)
    return _ROLL_WEIGHT * np.log1p((rolls / _ROLL_SCALE) ** 2) + (1 - heights) + _TURN_COSTS[:, None, None]


def _refined(
    up: Float[np.ndarray, "3"], horizontals: Float[np.ndarray, "n 3"], prior: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "3"]:
    """Minimises the mean loss of the rolls, less `prior` · up, by Gauss-Newton steps on the sphere."""
    for _ in range(_REFINEMENTS):
        tangents = np.linalg.svd(up[None])[2][1:]
        rolls, jacobian = horizontals @ up, horizontals @ tangents.T
        weighted = jacobian.T * (2 * _ROLL_WEIGHT / (_ROLL_SCALE**2 + rolls**2) / len(rolls))
        hessian = weighted @ jacobian + max(float(np.linalg.norm(prior)), 1) * np.eye(2)
        up = up + np.linalg.solve(hessian, tangents @ prior - weighted @ rolls) @ tangents
        up /= np.linalg.norm(up)
    return up


def _fibonacci_sphere(count: int) -> Float[np.ndarray, "count 3"]:
    z, angles = 1 - (2 * np.arange(count) + 1) / count, np.pi * (3 - np.sqrt(5)) * np.arange(count)
    return np.stack([np.sqrt(1 - z**2) * np.cos(angles), np.sqrt(1 - z**2) * np.sin(angles), z], 1)
