"""The format of a run's training state, and the migration from its first version.

Every state holds:
    version          2. A state without this key has version 1.
    steps_done
    schedule_start   The step after which the present learning-rate schedule began.
    preset           The network's title.
    network          The weights that draw: a moving average of the learner's, or those that validation selected.
    learner          The weights that the optimiser updates.
    optimizer_name
    optimizer        The optimiser's moments, by the name of their parameter.

A fine-tuning run also holds the `poses` of its capture, and under `fine_tuning`:
    initial          The weights that it began with.
    fallbacks        What it must beat: each has `weights`, and `guided`, whether it draws with the depth points.
    depth_points     For each photo, the points of its depth map. The list is empty if there are none.
    withheld_views   The photos that had no part in those depth maps.

Weights and moments go by the names that `quark_ns.weights.names` gives.
"""

from ns_common.errors import UserError
from ns_common.training import State
from quark_ns.weights.names import from_version_1

VERSION = 2
"""The format that this release writes."""

_FINE_STAGES_IN_VERSION_1 = "narrowing.", "layering.", "blending."
"""The parameters that a version 1 optimiser held if it did not hold them all."""


def upgraded(state: State) -> State:
    """The same state in the present format."""
    version = state.get("version", 1)
    if version not in (1, VERSION):
        raise UserError(f"This checkpoint has format version {version}. Upgrade quark-ns to open it.")
    return _from_version_1(state) if version == 1 else state


def _from_version_1(old: State) -> State:
    # Version 1 numbered the moments in the order of the parameters that learned.
    names = list(old["learner"])
    if len(old["optimizer"]["param_groups"][0]["params"]) < len(names):
        names = [name for name in names if name.startswith(_FINE_STAGES_IN_VERSION_1)]
    state = {
        "version": VERSION,
        "steps_done": old["steps_done"],
        "schedule_start": 0,
        "preset": old["preset"],
        "network": from_version_1(old["network"]),
        "learner": from_version_1(old["learner"]),
        "optimizer_name": old["optimizer_name"],
        "optimizer": from_version_1({names[index]: own for index, own in old["optimizer"]["state"].items()}),
    }
    if "first" in old:
        initial, depth_points = from_version_1(old["first"]), old.get("surfaces", [])
        # Version 1 does not say whether the run had finished, so it must beat both its start and its present weights.
        fallbacks = [{"weights": initial, "guided": False}, {"weights": state["network"], "guided": bool(depth_points)}]
        state["fine_tuning"] = {
            "initial": initial,
            "fallbacks": fallbacks,
            "depth_points": depth_points,
            "withheld_views": [],
        }
    if "poses" in old:
        state["poses"] = old["poses"]
    return state
