"""What the views and fronts need of a shadow besides its public members."""

from typing import Any

from inspector._compare.references.kinds import Reference
from inspector._compare.result import Comparison
from inspector._core.errors import unknown
from inspector._model.model import Model
from inspector._runtime.options import Runtime
from inspector._shadow.following import Attempt, attempt_at
from inspector._shadow.judging import CallReport
from inspector._shadow.one_call import compared, reference_for
from inspector._shadow.result import ProgramComparison, Shadow
from inspector._shadow.tape import Arrays
from inspector._shadow.tokens import Texts


def shadow_of(result: Any) -> Shadow | None:
    """The result itself, or the calls behind the comparison of a decoder. None for any other result."""
    if isinstance(result, ProgramComparison):
        return result._shadow
    return result if isinstance(result, Shadow) else None


def calls_of(shadow: Shadow) -> tuple[CallReport, ...]:
    return shadow._outcome.calls


def runtime_of(shadow: Shadow) -> Runtime | None:
    return shadow._outcome.program.options.runtime


def texts_of(shadow: Shadow) -> Texts | None:
    """None where the program generates no text, or searches with beams. The first use runs the files again."""
    return shadow._texts


def comparison_at(shadow: Shadow, number: int) -> Comparison:
    """The full comparison of one call. That of the call that departs has the shadow's diagnosis."""
    if number == shadow.call and shadow.comparison:
        return shadow.comparison
    return compared(_attempt(shadow, number))


def case_at(shadow: Shadow, number: int) -> tuple[Model, Reference, Arrays]:
    """The model, the reference and the inputs with which `oi.compare` repeats one call."""
    attempt = _attempt(shadow, number)
    return attempt.model, reference_for(attempt), attempt.feeds


def _attempt(shadow: Shadow, number: int) -> Attempt:
    numbers, program = [call.number for call in calls_of(shadow)], shadow._outcome.program
    if number not in numbers:
        raise unknown("call", number, map(str, numbers))
    with program.running():
        return attempt_at(program, number)
