"""Telling rounding from a fault."""

from collections.abc import Sequence

import numpy as np

from inspector._compare.align.fingerprints import Pair
from inspector._compare.align.suspects import Suspect
from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.distance import relative_error
from inspector._compare.measure.evidence import Evidence
from inspector._compare.measure.tolerance import Tolerance, rounded_up

# A hair's difference in their input can flip their result.
_DECISIONS = {"ArgMax", "ArgMin", "TopK", "Round", "Floor", "Ceil", "Sign", "Greater", "GreaterOrEqual", "Less"}
_DECISIONS |= {"LessOrEqual", "Equal", "Cast", "QuantizeLinear"}


def only_rounding(
    evidence: Evidence, tolerance: Tolerance, wrong: Sequence[str], *, optimized: bool = False
) -> Explanation | None:
    """The outputs are within the default tolerance, and no node on the way adds more than noise."""
    if not tolerance.given or not evidence.passes(Tolerance()):
        return None
    pairing, precision = evidence.pairing, evidence.precision
    if optimized and evidence.deployed:
        written, deployed = evidence.arrays(evidence.written), evidence.arrays(evidence.deployed)
        noise = max((pair.error for name in written if (pair := pairing.confirmed(name))), default=0.0)
        moved = max(
            relative_error(deployed[name], written[name])
            for name in evidence.expected
            if written[name].dtype.kind == "f"
        )
        if moved > max(precision.growth * noise, precision.floor):
            return None
    if evidence.run.steps and not all(pairing.confirmed(name) for name in wrong):
        return None
    return rounding(evidence, tolerance)


def rounding(evidence: Evidence, tolerance: Tolerance, opening: str = "") -> Explanation:
    runs = filter(None, [evidence.written, evidence.deployed])
    reports = [report for run in runs for report in evidence.judged(run, tolerance).values()]
    worst = max((report.max_error or 0.0 for report in reports), default=0.0)
    relative = max((report.relative_error or 0.0 for report in reports), default=0.0)
    text = opening or f"This is rounding, which {tolerance} is too strict for."
    text += (
        f" The outputs are off by {relative:.2g} of their size, and the narrowest type is {evidence.precision.name}."
    )
    if paired := sum(1 for name in evidence.pairing.pairs if evidence.pairing.confirmed(name)):
        text += f" {paired:,} tensors have a twin, and no node adds more than noise."
    if own := max(evidence.own_rounding.values(), default=0):
        text += f" PyTorch differs from itself in float64 by up to {own:.2g}."
    default = ", or leave the tolerance out" if tolerance.given and evidence.passes(Tolerance()) else ""
    return Explanation("rounding", f"{text}\nUse atol={rounded_up(2 * worst):g}{default}.")


def amplified_rounding(
    evidence: Evidence, tolerance: Tolerance, suspects: Sequence[Suspect], narrow: bool
) -> Explanation | None:
    """For when no trial found a fault."""
    pairing, capture = evidence.pairing, evidence.capture
    for suspect in suspects[:4]:
        if suspect.inputs_right and _breaks_ties(evidence, suspect):
            text = f"{capture.title(suspect.node)} picks other places than the reference, but they hold equal values."
            return Explanation("rounding", f"{text} Both answers are right.\nCompare the values, not the indices.")
        if suspect.node.op in _DECISIONS and suspect.inputs_right:
            for name in suspect.node.outputs:
                for step in (step for step in suspect.nearby[:8] if step.size == capture.size(name)):
                    if not pairing.confirmed(name) and pairing.is_locally_right(name, Pair(step, 0, False)):
                        return Explanation(
                            "rounding",
                            f"{capture.title(suspect.node)} decides between values that are equal but for rounding: "
                            "on the reference's own inputs it gives the reference's result.\n"
                            "Compare the scores before it instead.",
                        )
    failed = [report for report in evidence.judged(evidence.written, tolerance).values() if report.failed]
    if tolerance.given and evidence.passes(Tolerance()) and not any(s.tier == 0 for s in suspects):
        return rounding(evidence, tolerance)
    small = all(0 < (report.relative_error or 0) < evidence.precision.relative / 2 for report in failed)
    if narrow and small and all(pairing.confirmed(report.output) for report in failed):
        return rounding(evidence, tolerance, "Rounding adds up from layer to layer.")
    return None


def _breaks_ties(evidence: Evidence, suspect: Suspect) -> bool:
    node, capture = suspect.node, evidence.capture
    if node.op not in ("TopK", "ArgMax", "ArgMin") or node.outputs[-1] not in capture.values:
        return False
    scores, axis = capture.value(node.inputs[0]), node.attributes.get("axis", -1 if node.op == "TopK" else 0)
    ours = capture.values[node.outputs[-1]]
    ours = ours if ours.ndim == scores.ndim else np.expand_dims(ours, axis)
    for step in suspect.nearby[:8]:
        theirs = evidence.run.value(step) if step.size == ours.size and step.dtype == "int64" else None
        if theirs is not None and theirs.min() >= 0 and theirs.max() < scores.shape[axis]:
            picked = (np.take_along_axis(scores, places.reshape(ours.shape), axis) for places in (ours, theirs))
            if (theirs.reshape(ours.shape) != ours).any() and relative_error(*picked) <= evidence.precision.floor:
                return True
    return False
