"""The verdict in one line."""

import math

from inspector._compare.remarks import not_compared
from inspector._core.errors import listing
from inspector._diagnose.verdict import Assessment
from inspector._graph.types import shape_text
from inspector._numerics.distance import nonfinite_counts, percent
from inspector._numerics.tolerance import Tolerance, rounded_up
from inspector._runtime.arithmetic import arithmetic
from inspector._runtime.options import is_plain, title
from inspector._verdict.ledger import Ledger
from inspector._verdict.outputs import NO_PARTNER, OutputReport, badness

SHOWN_DIGITS = 3
_MOSTLY_NOISE = 0.1  # a relative error that passed only because so much noise was measured


def headline(assessment: Assessment, tolerance: Tolerance, ledger: Ledger) -> str:
    evidence = assessment.evidence
    if ledger.verdict == "error":
        if not evidence.runs:
            return "The model does not run on these inputs."
        return f"The model does not run on {title(evidence.setup.runtime)} as it is."
    if ledger.verdict == "match":
        text = _matching(assessment, tolerance, ledger)
    else:
        text = of_wrong_output(assessment, tolerance, max(ledger.reports.values(), key=badness))
    if sides := not_compared(assessment):
        text += f" Not compared: {sides}."
    narrower = None if tolerance.given else arithmetic(evidence.setup.runtime, evidence.model._document)
    return f"{text} {narrower}" if narrower else text


def _matching(assessment: Assessment, tolerance: Tolerance, ledger: Ledger) -> str:
    evidence, reports = assessment.evidence, ledger.reports
    compared = [report for report in reports.values() if report.status == "match"]
    subject = "The output matches" if len(reports) == 1 else f"{len(compared)} of {len(reports)} outputs match"
    worst = max(compared, key=lambda report: report.largest_judged)
    largest = rounded_up(worst.largest_judged, SHOWN_DIGITS)
    run = f" ({worst.run})" if worst.run else ""
    where = "" if is_plain(evidence.setup.runtime) else f", as written and on {title(evidence.setup.runtime)}"
    text = f"{subject} {evidence.reference.title} within {tolerance}{where}. The largest error is {largest:g}{run}."
    if excused := [f"{count:,} ({reason})" for reason, count in ledger.excused.items() if reason != NO_PARTNER]:
        text += f" {sum(report.judged for report in compared):,} values were judged, and not {' or '.join(excused)}."
    narrow = [report for report in compared if evidence.noise.at(report.output).loss]
    if share := max((report.spread_error or 0 for report in narrow), default=0):
        rounding, names = assessment.rounding, [r.output for r in narrow if r.output in evidence.expected]
        text += f" Its error is {percent(share, 1)} of the output's spread."
        text += f" Rounding to {evidence.noise.narrowest.name} "
        if not all(rounding.fault_in(name) == 0 for name in names):
            text += "may explain that, but could not be taken out to show it."
        elif any(map(rounding.estimates_weights, names)):
            text += "causes as much. A smaller fault could hide in it, since the unrounded weights were not found."
        else:
            text += "explains that."
    faint = [
        r.output for r in compared if r not in narrow and not r.excused and (r.relative_error or 0) > _MOSTLY_NOISE
    ]
    if faint and not tolerance.given:
        text += (
            f" But on these inputs {listing(faint, 3)} is hardly larger than its rounding noise, so that shows little."
        )
    return text


def of_wrong_output(assessment: Assessment, tolerance: Tolerance, report: OutputReport) -> str:
    evidence, output = assessment.evidence, f"The output {report.output!r}"
    other = (
        evidence.reference.title if report.output in evidence.pairs else f"its value inside {evidence.reference.title}"
    )
    stored = " when each result is stored in float16, as on a GPU" * evidence.setup.stores_float16
    if report.status == "nonfinite":
        return f"{output} holds NaN or Inf{stored}."
    if report.shape != report.reference_shape:
        return (
            f"{output} has the shape {shape_text(report.shape)}, but {shape_text(report.reference_shape)} in {other}."
        )
    if report.worst_error == math.inf and (nans := nonfinite_counts(assessment.expected.get(report.output))[0]):
        return f"{output} has no NaN where {other} has some, {nans:,} in all."
    if report.unrounded_error:
        share = percent(report.spread_error or 0, 1)
        return f"{output} differs from {other} by {share} of its spread, and rounding is not the reason."
    if report.loss and (evidence.noise.at(report.output).quantized or not report.over_tolerance):
        return f"{output} is too inaccurate{stored}, compared with {other}: {report.loss}."
    count = f"{report.over_tolerance:,} of {math.prod(report.shape or ()):,} values"
    worst = (
        report.worst_error and f", by up to {rounded_up(report.worst_error, SHOWN_DIGITS):g} at {report.worst_index}"
    )
    return f"{output} differs from {other} beyond {tolerance} in {count}{worst or ''}{stored and ',' + stored}."
