"""Running splat training in the test's own process."""

from gs_ns.training import SplatTraining
from ns_common.training import Plan


def trained(capture, recipe, steps, until=None, state=None):
    """A run that is planned for `steps`, taken to its end or to the step `until`."""
    training = SplatTraining(capture, recipe, Plan(steps), state=state)
    while training.steps_done < (until or steps):
        training.step()
    return training
