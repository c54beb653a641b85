"""One node needs another attribute, operator, weight or layout."""

from inspector._compare.diagnose import wording
from inspector._compare.diagnose.case import Case
from inspector._compare.diagnose.explanation import Proof, Stage

STAGE = Stage.NODE


def test(case: Case) -> Proof | None:
    if (fix := case.fix) is None:
        return None
    change, left = fix.change, 0.0
    if case.evidence.noise.narrowest.quantized and case.evidence.runs:  # there, a quantiser may explain more
        before, after = case.trials.output_errors(change.nodes, change.constants)
        left = after / before if before else 0.0
    return Proof(
        cause=change.cause, culprit=change.node, edits=change.edits, witness=fix.improvement.matched, left=left
    )


def explain(case: Case, proof: Proof) -> str:
    assert case.fix
    return wording.mended(case, case.fix)
