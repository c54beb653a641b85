"""`oi.repair`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from inspector._compare.measure.evidence import Evidence
from inspector._compare.result import Comparison
from inspector._core import display
from inspector._core.edits import Edit
from inspector._core.errors import Cancelled, InspectorError, counted
from inspector._core.findings import Finding
from inspector._core.plain import plain
from inspector._core.progress import report
from inspector._edit.apply import apply_edits, edited_document
from inspector._files.frames import frame
from inspector._model.model import Model

if TYPE_CHECKING:
    import pandas as pd

_MOST_PER_NODE = 3  # a node that needs more changes than this is being fitted to the inputs, not repaired


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """`findings` lists the faults that the edits mend, and then what is left."""

    fixed: bool
    model: Model
    edits: tuple[Edit, ...]
    comparison: Comparison
    findings: tuple[Finding, ...]
    summary: str

    def to_frame(self) -> pd.DataFrame:
        """One row per fault: cause, edits, message."""
        return frame([(f.node, f.rule, f.fix, f.message) for f in self.findings], ("node", "cause", "edits", "message"))

    def to_dict(self) -> dict[str, Any]:
        """In JSON's types."""
        return plain({name: getattr(self, name) for name in ("fixed", "summary", "edits", "findings", "comparison")})

    def __repr__(self) -> str:
        return "\n".join([self.summary, *(f"  {edit!r}" for edit in self.edits[:20])])

    def _repr_html_(self) -> str:
        return display.html(self)


def repair(result: Comparison) -> Repair:
    """Mend one fault after another until the whole model matches, on a second input too where one can be made."""
    if not isinstance(result, Comparison):
        raise InspectorError(f"repair takes the result of oi.compare, not a {type(result).__name__}.")
    mended: list[Finding] = []
    current, left = _mending(result, mended)
    second = _second_input(current._evidence) if mended and left is None else None
    checked = "on these inputs; there was no way to make a second set"
    if second:
        other = Comparison(second, result._tolerance)
        if other.verdict != "match" and other.with_tolerance().verdict != "match":  # it may round a little worse
            # The first inputs may have left two values of an attribute alike, or not have reached a fault.
            more: list[Finding] = []
            other, left = _mending(Comparison(second.deepened(), result._tolerance), more)
            again = current._after(other.model)
            if left is None and again.verdict == "match":
                current, mended = again, mended + more
            else:
                shown = left or again.findings[0]
                left = replace(shown, message=f"On a second input it does not match. {shown.message}", fix=())
        checked = "on these inputs and on a second set"
    edits = tuple(edit for finding in mended for edit in finding.fix)
    faults = counted(len(mended), "fault")
    if left is None:
        title = result._evidence.reference.title
        summary = f"Repaired {faults}. The model now matches {title} {checked}." if mended else "Nothing to repair."
    else:
        summary = f"{f'Mended {faults}, but it is not repaired.' if mended else 'Not repaired.'} {left.message}"
    return Repair(left is None, current.model, edits, current, (*mended, *filter(None, [left])), summary)


def _mending(current: Comparison, mended: list[Finding]) -> tuple[Comparison, Finding | None]:
    """The last comparison, and the finding that is still open."""
    # A match can still carry a fix: for a float16 overflow that only the CPU hides.
    while finding := next((f for f in current.findings if f.fix or current.verdict != "match"), None):
        report("Repairing", len(mended))
        repeats = [earlier for earlier in mended if earlier.node == finding.node]
        if not finding.fix or len(repeats) >= _MOST_PER_NODE or any(finding.fix == earlier.fix for earlier in repeats):
            return current, replace(finding, fix=())
        try:
            model: Model | None = apply_edits(current.model, finding.fix)
        except Cancelled:
            raise
        except InspectorError as error:
            model = _with_later_faults_kept(current.model, finding.fix)
            refusal = f"{finding.message}\nThe edit was refused: {error}"
        if model is None:
            return current, replace(finding, message=refusal, fix=())
        mended.append(finding)
        current = current._after(model)
    return current, None


def _with_later_faults_kept(model: Model, edits: tuple[Edit, ...]) -> Model | None:
    """Mending one shape can bring a later fault to light, which is no reason to stop. The last comparison decides."""
    try:
        return model._derive(edited_document(model, edits))
    except InspectorError:
        return None


def _second_input(evidence: Evidence) -> Evidence | None:
    """The same values, shuffled. Masks, indices and the like stay as they are, since their order has a meaning."""
    rng, feeds = np.random.default_rng(1), {}
    for name, value in evidence.sample.feeds.items() if evidence.reference.runnable else ():
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and np.isfinite(value).all():
            if len(np.unique(value.reshape(-1)[:4096])) > 2:
                feeds[name] = rng.permutation(value.reshape(-1)).reshape(value.shape)
    second = evidence.probe(feeds) if feeds else None
    usable = second and not any(v.dtype.kind == "f" and np.isnan(v).any() for v in second.run.outputs.values())
    return second if usable else None
