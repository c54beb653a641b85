"""`oi.repair` for a program."""

from dataclasses import dataclass, replace

from inspector._compare.repair import Repair
from inspector._core.errors import counted, listing
from inspector._core.findings import Finding
from inspector._core.progress import report
from inspector._model.access import name_of
from inspector._model.model import Model
from inspector._shadow.result import ProgramComparison, Shadow

_MOST_PER_NODE = 3  # a node that needs more changes than this is being fitted to the calls, not repaired


@dataclass(frozen=True, eq=False, repr=False)
class ProgramRepair(Repair):
    """`model` and `edits` are those of the file that was at fault. `models` has every file that was mended."""

    models: tuple[Model, ...] = ()


def repair_program(shadow: Shadow) -> Repair:
    """Mend the first call that departs, run all calls again, and go on until every call matches."""
    current, mended, left = shadow, list[tuple[int, Finding]](), None
    while diagnosis := current._diagnosis:
        report("Repairing", len(mended))
        finding, place = current.findings[0], current._outcome.program.models.index(current.model)
        repeats = [earlier for at, earlier in mended if at == place and earlier.node == finding.node]
        if diagnosis.after is None or len(repeats) >= _MOST_PER_NODE or any(f.fix == finding.fix for f in repeats):
            where = f"At call {current.call}, in {name_of(current._outcome.program.models[place])!r}:"
            left = replace(finding, message=f"{where} {finding.message}", fix=())
            break
        mended.append((place, finding))
        current = Shadow(diagnosis.after)
        if diagnosis.next:
            vars(current)["_diagnosis"] = diagnosis.next
    models = current._outcome.program.models
    first = shadow._outcome.program.models.index(shadow.model) if shadow.model else 0
    changed = tuple(models[place] for place in dict.fromkeys(place for place, _ in mended))
    edits = tuple(edit for place, finding in mended if place == first for edit in finding.fix)
    findings = (*(finding for _, finding in mended), *filter(None, [left]))
    summary = _summary(current, len(mended), changed, left)
    return ProgramRepair(left is None, models[first], edits, ProgramComparison(current), findings, summary, changed)


def _summary(after: Shadow, faults: int, changed: tuple[Model, ...], left: Finding | None) -> str:
    mended = f"{counted(faults, 'fault')} in {listing(map(name_of, changed))}"
    if left:
        return f"{f'Mended {mended}, but it is not repaired.' if faults else 'Not repaired.'} {left.message}"
    if not faults:
        return "Nothing to repair."
    several = " Save each of `models`: `model` is only the first." * (len(changed) > 1)
    calls = counted(len(after._outcome.calls), "call")
    return f"Repaired {mended}. It now matches PyTorch on all {calls}, and on its own state too.{several}"
