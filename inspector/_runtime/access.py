"""What the views and fronts need of runs, traces and steppers besides their public members."""

from collections.abc import Mapping

from inspector._runtime.rows import Row
from inspector._runtime.run import Outputs
from inspector._runtime.stepper import Step, Stepper
from inspector._runtime.trace import Trace


def rows_of(result: Outputs | Trace | Step) -> Mapping[str, Row]:
    """Each tensor's type and statistics, in run order."""
    return result._rows() if isinstance(result, Outputs) else result._rows


def advance(stepper: Stepper, nodes: int | None) -> Step:
    """Run this many nodes or, with None, up to the next break."""
    return stepper._advance(nodes)


def has_computed(stepper: Stepper, tensor: str) -> bool:
    return tensor in stepper._store
