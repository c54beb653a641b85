"""From a verdict to a culprit and a cause. Each cause needs an experiment that shows it; else it is "unknown"."""

from dataclasses import replace
from functools import partial

import numpy as np

from inspector._compare.align.quantization import QUANTIZED_OPS, coarsest_quantizer
from inspector._compare.align.suspects import find_suspects
from inspector._compare.diagnose import misuse
from inspector._compare.diagnose.branches import wrong_branch
from inspector._compare.diagnose.bypass import quantizer_fault
from inspector._compare.diagnose.conclusions import mended_by, narrowed_to, unexplained
from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.diagnose.frozen import frozen_at_export
from inspector._compare.diagnose.nonfinite import origin
from inspector._compare.diagnose.optimizer import optimizer_fault, provider_fault
from inspector._compare.diagnose.rounding import amplified_rounding, only_rounding
from inspector._compare.diagnose.widening import precision_fault
from inspector._compare.measure.distance import nonfinite_counts
from inspector._compare.measure.evidence import Evidence, Reports
from inspector._compare.measure.tolerance import FLOAT32, FLOAT64, Tolerance
from inspector._compare.search.candidates.attributes import out_of_training
from inspector._compare.search.fitting import fitted, substituted
from inspector._compare.search.trials import Lead, Trials
from inspector._core.edits import Edit
from inspector._core.errors import listing
from inspector._graph.randomness import draws


@np.errstate(all="ignore")  # NaN and Inf are what is being looked at
def diagnose(evidence: Evidence, tolerance: Tolerance, reports: Reports) -> Explanation:
    """For a comparison that did not match. `reports` judge the model as written."""
    if evidence.sample.refused:
        found = misuse.input_order(evidence, tolerance) or misuse.input_layout(evidence, tolerance)
        if found:
            return replace(found, message=f"{evidence.sample.refused}\n{found.message}")
        return misuse.refused_input(evidence)
    wrong = [name for name, report in reports.items() if report.failed]
    if evidence.runs and not wrong and evidence.rejection:
        message = f"Its nodes give the right results, but onnxruntime refuses the file: {evidence.rejection}"
        return Explanation("unknown", message, fix=(Edit("refresh_shapes"),))
    if evidence.runs and not wrong:
        strict = tolerance.given and evidence.passes(Tolerance(), evidence.deployed)
        rounding = only_rounding(evidence, tolerance, [], optimized=True) if strict else None
        return rounding or optimizer_fault(evidence, tolerance)
    # A tolerance below rounding would fail every experiment too.
    lenient = Tolerance() if not evidence.passes(Tolerance()) and _is_strict(evidence, tolerance) else tolerance
    found = misuse.training_module(evidence, lenient) if evidence.runs else None
    found = found or (misuse.output_order(evidence, lenient, wrong) if evidence.runs else None)
    found = found or (only_rounding(evidence, tolerance, wrong) if evidence.runs else None)
    found = found or misuse.input_order(evidence, lenient)
    if found:
        return found
    capture = evidence.capture
    suspects = find_suspects(evidence.pairing, [] if capture.failure else wrong, capture.failed)
    if found := wrong_branch(evidence, lenient, suspects):
        return found
    expected = {name: evidence.expected.get(name) for name in wrong}
    found = _explained(Trials(evidence, lenient, expected, suspects), reports, tolerance)
    if failure := evidence.written.failure:
        found = replace(found, message=f"{failure.message}\n{found.message}")
    blamed = found.culprit is not None or found.cause == "unknown"
    return replace(found, suspects=(*found.suspects, *(s.node for s in suspects if blamed)))


def _is_strict(evidence: Evidence, tolerance: Tolerance) -> bool:
    sizes = [
        float(np.abs(v[np.isfinite(v)]).mean())
        for v in evidence.expected.values()
        if v.dtype.kind == "f" and np.isfinite(v).any()
    ]
    return tolerance.given and any((tolerance.atol or 0) < evidence.precision.relative * size for size in sizes)


def _explained(trials: Trials, reports: Reports, given: Tolerance) -> Explanation:
    evidence, tolerance, suspects = trials.evidence, trials.tolerance, trials.suspects
    nodes = [suspect.node for suspect in suspects]
    if text := provider_fault(evidence, tolerance):
        where = f" The first node to differ is {trials.capture.title(nodes[0])}." if nodes else ""
        return Explanation("runtime", text + where, next(iter(nodes), None))
    spoiled = [name for name, report in reports.items() if report.status == "nonfinite"]
    spoiled = [name for name in spoiled if any(nonfinite_counts(trials.capture.value(name)))]
    if spoiled:
        return _nonfinite(trials, spoiled[0])
    if found := _chance(trials):
        return found
    lossy = quantizer_fault(trials)
    if lossy and lossy.culprit:
        before = set(trials.capture.graph.upstream(lossy.culprit.inputs))
        if not any(s.node in before and s.node.op not in QUANTIZED_OPS and s.tier < 2 for s in suspects):
            return lossy
    narrow = evidence.precision not in (FLOAT32, FLOAT64)
    overflowed = any(nonfinite_counts(trials.capture.values.get(node.outputs[0]))[1] for node in nodes if node.outputs)
    if overflowed and (found := precision_fault(trials)):
        return found
    if found := _in_training(trials):
        return found
    lead = trials.search()
    if lead is None and lossy:
        return lossy
    if lead is None and evidence.run.random:
        where = listing(evidence.run.random, 3)
        return Explanation(
            "unknown", f"The reference draws random numbers in {where}. Make them an input of both sides."
        )
    if lead is None and evidence.runs:
        found = misuse.output_layout(evidence, tolerance, list(trials.wrong)) or misuse.input_layout(
            evidence, tolerance
        )
        if found := found or precision_fault(trials):
            return found
    lead = lead or fitted(trials)
    frozen = partial(frozen_at_export, evidence, tolerance, nodes, lead or trials.partial)
    if lead and evidence.runs:
        return replace(mended_by(trials, lead), second_look=frozen)
    if found := frozen():
        return found
    if lead:
        return mended_by(trials, lead)
    if evidence.runs and (found := amplified_rounding(evidence, given, suspects, narrow)):
        return found
    if evidence.runs and (found := coarsest_quantizer(trials.pairing)):
        return found
    substitution = substituted(trials) if not trials.capture.failure else None
    if trials.partial and not (substitution and trials.partial.change.cause == "operator"):
        return mended_by(trials, trials.partial)
    return narrowed_to(trials, substitution) if substitution else unexplained(trials)


def _in_training(trials: Trials) -> Explanation | None:
    """Tracing in training mode also moves BatchNorm's statistics, so leaving that mode may not be enough to match."""
    for suspect in trials.suspects:
        for change in filter(None, out_of_training(trials.pairing, suspect) if suspect.inputs_right else ()):
            if gain := trials.gain_of(change):
                return mended_by(trials, Lead(change, gain))
            if suspect.tier < 2:
                proof = "Its input has a twin in the reference, which is not in training mode, and its result has none."
                message = f"{trials.capture.title(change.node)} {change.fault}\n{proof}"
                return Explanation(change.cause, message, change.node, fix=change.edits)
    return None


def _nonfinite(trials: Trials, output: str) -> Explanation:
    evidence = trials.evidence
    born, theirs = origin(trials.pairing, output), evidence.expected.get(output)
    ours = trials.capture.value(output)
    if (
        theirs is not None
        and theirs.shape == ours.shape
        and np.isnan(ours).any()
        and (np.isnan(theirs) >= np.isnan(ours)).all()
    ):
        note = f"{evidence.reference.title.capitalize().replace('Pytorch', 'PyTorch')} has NaN in the same places"
        return replace(born, message=f"{born.message}\n{note}, so the export is not to blame.")
    # The node that gives birth may only suffer from a fault before it, or be the wrong operator.
    shown = precision_fault(trials) if born.cause == "precision" else None
    if shown and shown.fix:
        return replace(born, fix=shown.fix, witness=shown.witness)
    lead = trials.search() if born.culprit else None
    if lead and born.culprit and lead.change.step is None and lead.change.cause != "attribute":
        # Many a guess lifts a mask or swallows a NaN, and may then match on these inputs by chance.
        if born.cause == "masked_softmax" or lead.change.node in trials.capture.graph.downstream(born.culprit.outputs):
            lead = None
    if lead is None:
        return born
    mended = mended_by(trials, lead)
    if shown or (born.cause == "masked_softmax" and lead.change.cause == "weights"):
        return replace(born, message=f"{born.message}\n{mended.message}", fix=mended.fix, witness=mended.witness)
    first = born.message.partition("\n")[0]
    return replace(
        mended, message=f"{mended.message}\nThat leads to this: {first}", suspects=tuple(filter(None, [born.culprit]))
    )


def _chance(trials: Trials) -> Explanation | None:
    """Nothing after a draw can be compared, unless the reference is a model that draws the same."""
    for suspect in trials.suspects:
        node = suspect.node
        if node.op != "Dropout" and draws(node) and not trials.pairing.confirmed(node.outputs[0]):
            message = f"{trials.capture.title(node)} draws other random numbers than {trials.evidence.reference.title}."
            return Explanation(
                "unknown", f"{message} Make them an input of both sides, and compare again.", None, (node,)
            )
    return None
