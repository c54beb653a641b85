"""The verdict of a program: that of its first call whose ledger is no match, on PyTorch's state or on its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from math import inf, isfinite
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from inspector._graph.types import is_float
from inspector._model.model import Model
from inspector._numerics.distance import relative_error
from inspector._numerics.loss import LEAST_AGREEMENT, Role, lost
from inspector._numerics.tolerance import FLOAT16, FLOAT32
from inspector._verdict.assessment import OutputAssessment
from inspector._verdict.calls.following import BothRuns, FileRun, both_runs_at, error_of, follow, run_at
from inspector._verdict.calls.program import TapedProgram
from inspector._verdict.calls.reference import reference_for, stored_reference, without_padding
from inspector._verdict.judging import runtime_precision
from inspector._verdict.ledger import JudgedRun, Ledger
from inspector._verdict.references.kinds import Reference

COLUMNS = ("call", "file", "status", "output", "error", "own_error", "token", "own_token")
_RISE = 2  # times the largest error so far
_MOST_CHOICES_EXAMINED = 3  # steps; each is a full comparison
_DRIFTED = 1e-2  # on its own state, a file whose calls are all right to rounding has no reason to be this far off
_CALL_ROUNDING = 1e-6  # about what one call in float32 does to the state
_EXPLAINED = 0.03  # rounding explains a drift if the same amount of it moves the file by this share of the drift
_FAILED = JudgedRun("in the program", {}, ran_as_it_is=False)


@dataclass(frozen=True)
class CallReport:
    """By the quick test. The errors are relative, and infinite for NaN, another shape or a failure."""

    number: int
    model: Model
    status: str
    output: str | None  # with the largest error
    error: float  # on PyTorch's state
    max_error: float  # absolute, on PyTorch's state
    failure: str  # why the file did not run on PyTorch's state
    deaths: tuple[str, ...]  # of the worker, at this call
    is_plain: bool  # the file ran as it is, and has no float16, whose overflow the CPU can hide
    own_error: float | None = None  # on the file's own state, of the outputs that are not state
    own_spread_error: float = 0.0  # the same over the spread of their values, where it is large
    own_failure: str = ""
    token: int | None = None  # PyTorch's likeliest, in the first row
    own_token: int | None = None
    other_choices: float = 0.0  # the share of rows with another likeliest token on its own state, near ties aside

    @classmethod
    def of(cls, step: BothRuns, *, has_float16: bool) -> "CallReport":
        forced, own, reports = step.forced, step.own, step.forced.reports.values()
        worst = max(reports, key=lambda each: (each.failed, error_of(each)), default=None)
        row = cls(
            number=forced.loaded.number,
            model=forced.model,
            status=forced.judged_run.verdict,
            output=worst.output if worst else None,
            error=forced.error,
            max_error=max((each.max_error or 0.0 for each in reports), default=0.0),
            failure=forced.failure,
            deaths=step.deaths,
            is_plain=not (forced.execution.notes or forced.execution.refusal or has_float16),
        )
        if own is None:
            return row
        error = own.main_error
        spread = own.main_spread_error if max(_DRIFTED, _RISE * row.error) < error < inf else 0.0
        row = replace(row, own_error=error, own_spread_error=spread, own_failure=own.failure)
        if (logits := own.next_logits) is None:
            return row
        theirs, ours = (side.argmax(1) for side in logits)
        loss = lost(logits.model, logits.reference, inf, Role(scores=True)) if (theirs != ours).any() else None
        return replace(row, token=int(theirs[0]), own_token=int(ours[0]), other_choices=loss.share if loss else 0.0)

    @property
    def cells(self) -> tuple[Any, ...]:
        return self.number, self.model._name, *(getattr(self, name) for name in COLUMNS[2:])


class HasLedger(Protocol):
    @property
    def assessment(self) -> OutputAssessment: ...

    @property
    def ledger(self) -> Ledger: ...


Judged = TypeVar("Judged", bound=HasLedger)


@dataclass(frozen=True)
class Departure(Generic[Judged]):
    file_run: FileRun
    judged: Judged
    note: str = ""  # on what the comparison was made, where that is not simply the call
    in_passing: JudgedRun | None = (
        None  # the run that was wrong in the course of the program, where the call alone is not
    )
    failure: str = ""  # how that run failed. If it ran, the file has drifted on its own state

    @property
    def number(self) -> int:
        return self.file_run.loaded.number

    @property
    def verdict(self) -> str:
        return (self.in_passing or self.judged.ledger).verdict


class ProgramLedger(Generic[Judged]):
    """`judge` makes the full comparison of one call. The quick test can only vouch for a call, never fail it."""

    def __init__(
        self, program: TapedProgram, rows: Sequence[CallReport], judge: Callable[[FileRun, Reference], Judged]
    ) -> None:
        self._program, self._judge, self._examined = program, judge, set[int]()
        departure = self._first_wrong_call(rows)
        for find in (self._failure_in_passing, self._drift):
            departure = find([row for row in rows if departure is None or row.number < departure.number]) or departure
        self.departure: Departure[Judged] | None = departure
        self.verdict, last = (departure.verdict, departure.number) if departure else ("match", inf)
        self.rows = tuple(
            row if row.number > last else replace(row, status=self.verdict if row.number == last else "match")
            for row in rows
        )
        self.doubtful = {row.number for row in rows if row.status != "match"}  # by the quick test
        self.sampled = self.doubtful - self._examined  # others spoke for these

    def _judged(self, file_run: FileRun) -> Judged:
        return self._judge(file_run, reference_for(file_run))

    def _first_wrong_call(self, rows: Sequence[CallReport]) -> Departure[Judged] | None:
        """One step chooses a single token, which says little. So the share of other tokens is taken over all calls."""
        choosing = [row for row in rows if row.token is not None]
        keeps_choices = sum(row.other_choices for row in choosing) <= (1 - LEAST_AGREEMENT) * len(choosing)
        doubtful, models = [row for row in rows if row.status != "match" or not row.is_plain], self._program.models

        def departure_at(row: CallReport) -> Departure[Judged] | None:
            self._examined.add(row.number)
            found = self._in_full(run_at(self._program, row.number))
            is_excused = choosing and keeps_choices and _only_one_choice_differs(found)
            return None if found.verdict == "match" or is_excused else found

        chosen = {row for model in models for row in self._telling([r for r in doubtful if r.model is model])}
        chosen.update([row for row in doubtful if row.other_choices and not keeps_choices][:_MOST_CHOICES_EXAMINED])
        departure = next(filter(None, map(departure_at, (row for row in doubtful if row in chosen))), None)
        for model in models if departure else ():  # it may have begun at one of the calls that were passed over
            earlier = [row for row in doubtful if row.model is model and departure and row.number < departure.number]
            between = list(takewhile(lambda row: row.number not in self._examined, reversed(earlier)))[::-1]
            while between:
                found = departure_at(between[middle := len(between) // 2])
                departure, between = found or departure, between[:middle] if found else between[middle + 1 :]
        return departure

    def _telling(self, rows: list[CallReport]) -> Iterator[CallReport]:
        """A file with less precision fails the quick test at every call, and a ledger costs far more than a call does.

        These speak for the others: the first without and with state, the last, the worst, and each rise in the error.
        """
        yield from (*rows[:2], *rows[-1:], *sorted(rows, key=lambda row: row.error)[-1:])
        largest = 0.0
        for row in rows:
            if row.status != "match" and (self._program.options.tolerance.given or not row.error <= _RISE * largest):
                largest = max(largest, row.error if isfinite(row.error) else 0.0)
                yield row

    def _in_full(self, file_run: FileRun) -> Departure[Judged]:
        note, conventions = "", file_run.binding.conventions
        if alone := without_padding(file_run):
            if (judged := self._judged(alone)).ledger.verdict != "match":
                note = "The fault also shows on one row of the batch without its padding, and was looked for there."
                return Departure(alone, judged, note)
        elif conventions.padding is not None and not conventions.past:
            if file_run.loaded.call.replay is not None and file_run.outputs is not None:
                note = (
                    "Without its padding, each row matches on its own. So the file goes wrong in how it treats padding."
                )
        return Departure(file_run, self._judged(file_run), note)

    def _failure_in_passing(self, rows: list[CallReport]) -> Departure[Judged] | None:
        """A run that failed counts, although the call matched when it was made again.

        Only a single death does not, since that may come from outside, as when memory runs out.
        """
        deaths = [(row.number, death) for row in rows for death in row.deaths]
        lasting = [(row.number, row.failure) for row in rows if row.failure]
        number, failure = min([*deaths[1:2], *lasting[:1]], default=(None, ""))
        if number is None:
            return None
        file_run = run_at(self._program, number)
        return Departure(file_run, self._judged(file_run), "", _FAILED, failure)

    def _drift(self, rows: list[CallReport]) -> Departure[Judged] | None:
        """An error that is too small to see in one call can add up in the state."""
        exact = takewhile(lambda row: row.error <= FLOAT32.relative, rows)
        drifted = next((row for row in exact if (row.own_error or 0) > _DRIFTED), None)
        drifted = drifted or next((row for row in rows if row.own_error == inf != row.error), None)
        drifted = drifted or self._beyond_its_precision(rows)
        if drifted is None or (drifted.own_error != inf and _is_sensitive(self._program, drifted)):
            return None
        own = both_runs_at(self._program, drifted.number).own
        assert own is not None
        failure = drifted.own_failure if own.outputs is not None else ""  # a run that fails each time is a drift
        if (run := _FAILED if failure else own.judged_run).verdict == "match":
            return None
        return Departure(own, self._judge(own, stored_reference(own)), "", run, failure)

    def _beyond_its_precision(self, rows: list[CallReport]) -> CallReport | None:
        """Rounding that adds up may cost no more than it may in one call. One step can be far off by chance."""
        later = rows[len(rows) // 2 :]
        usual = float(np.median([row.own_spread_error for row in later])) if later else 0.0
        if usual <= (FLOAT16.loss or 0.0):
            return None
        evidence = self._judged(run_at(self._program, later[0].number)).assessment.evidence
        precisions = FLOAT16, evidence.noise.narrowest, runtime_precision(evidence)
        limit = max(each.loss or 0.0 for each in precisions if each)
        return next(row for row in rows if row.own_spread_error > limit) if usual > limit else None


def _only_one_choice_differs(departure: Departure[Any]) -> bool:
    assessment, reports = departure.judged.assessment, departure.judged.ledger.reports
    losses = {report.loss and report.loss.kind for report in reports.values() if report.failed}
    is_step = departure.file_run.binding.conventions.new == 1
    return (
        is_step and losses == {"choices"} and not any(map(assessment.rounding.fault_in, assessment.evidence.expected))
    )


def _is_sensitive(program: TapedProgram, drifted: CallReport) -> bool:
    """Whether the program is chaotic: then the file drifts as far from itself when its state is rounded otherwise."""
    random = np.random.default_rng(0)

    def disturb(array: np.ndarray) -> np.ndarray:
        noise = 1 + _CALL_ROUNDING * random.standard_normal(array.shape)
        return (array * noise).astype(array.dtype) if is_float(array.dtype) else array

    position = sum(bool(program.files[call.module]) for call in program.tape.calls[: drifted.number])
    plain, disturbed = (next(islice(follow(program, each), position, None)).own for each in (None, disturb))
    if not (plain and disturbed and plain.outputs and disturbed.outputs):
        return False
    moved = max(relative_error(disturbed.outputs[name], plain.outputs[name]) for name in plain.main_outputs)
    return moved >= _EXPLAINED * (drifted.own_error or 0)
