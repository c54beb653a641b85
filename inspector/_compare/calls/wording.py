"""The words around the diagnosis of a program."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from inspector._core.errors import counted, listing
from inspector._numerics.tolerance import FLOAT32
from inspector._runtime.arithmetic import arithmetic
from inspector._verdict.calls.following import error_of

if TYPE_CHECKING:
    from inspector._compare.calls.judging import JudgedProgram


def match_text(judged: JudgedProgram) -> str:
    calls, error = judged.rows, max(call.error for call in judged.rows)
    files = listing(dict.fromkeys(call.model._name for call in calls))
    subject = f"The one call of {files} matches" if len(calls) == 1 else f"All {len(calls):,} calls of {files} match"
    narrow = error > FLOAT32.ceiling and not judged.tolerance.given and not arithmetic_text(judged)
    why = " The file has less precision than PyTorch, and that explains it." * narrow
    if sampled := len(judged.ledger.sampled):
        doubtful = len(judged.ledger.doubtful)
        why += (
            f" Of the {doubtful:,} calls that missed the quick test, {doubtful - sampled:,} were judged in full: the"
            " first, the last and the worst. The others have no larger errors."
        )
    return f"{subject} PyTorch within {judged.tolerance}, with relative errors up to {error:.2g}.{why}"


def arithmetic_text(judged: JudgedProgram) -> str:
    options = judged.program.options
    narrower = None if options.tolerance.given else arithmetic(options.runtime, judged.rows[0].model._document)
    return str(narrower or "")


def departure_text(judged: JudgedProgram) -> str:
    assert judged.departure is not None
    file_run, number = judged.departure.file_run, judged.departure.number
    count, file = len(judged.program.tape.calls), file_run.model._name
    lead = f"Call {number} (of {count:,}, counted from 0) is the first that departs from PyTorch, in {file!r}."
    if file_run.outputs is None or judged.departure.failure:
        return f"{lead} The file does not run on its inputs."
    # The comparison knows which errors a narrow type explains. The outputs that the program is after come first.
    failed = [each for each in judged.departure.judged.reports.values() if each.failed]
    failed = failed or [file_run.reports[name] for name in file_run.failed]
    if not failed:
        return lead
    worst = max(
        failed, key=lambda each: (each.status == "nonfinite", each.output in file_run.main_outputs, error_of(each))
    )
    others = f", and {counted(len(failed) - 1, 'more output')} too" * (len(failed) > 1)
    if worst.loss and worst.status == "mismatch":
        return f"{lead} The output {worst.output!r} is too inaccurate: {worst.loss}."
    if worst.status == "nonfinite":
        return f"{lead} The output {worst.output!r} holds NaN or Inf."
    if worst.shape != worst.reference_shape and worst.max_error is None:
        return (
            f"{lead} The output {worst.output!r} has the shape {worst.shape}, but {worst.reference_shape} in PyTorch."
        )
    return f"{lead} The output {worst.output!r} is off by up to {worst.max_error or 0:.3g}{others}."


def own_state_text(judged: JudgedProgram) -> str:
    """What users would get."""
    calls, (agreeing, choices) = [call for call in judged.rows if call.own_error is not None], judged.agreement
    parts = []
    if judged.program.tape.last_reads and calls:
        worst = max(calls, key=lambda call: call.own_error or 0)
        if worst.own_error == inf:
            parts.append(f"On its own state, the file gives no usable result at call {worst.number}.")
        else:
            parts.append(f"On its own state, the file's relative error reaches {worst.own_error:.2g}.")
    if judged.token:
        parts += [
            f"Its likeliest token is PyTorch's in {agreeing:,} of {counted(choices, 'case')}.",
            str(judged.token),
        ]
    elif choices:
        parts.append("Its likeliest token is always PyTorch's.")
    return " ".join(parts)
