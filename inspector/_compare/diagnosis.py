"""From a verdict to a culprit and a cause. Each cause needs an experiment that shows it; else it is "unknown"."""

from dataclasses import replace

import numpy as np

from inspector._compare import misuse
from inspector._compare.branches import wrong_branch
from inspector._compare.candidates.attributes import out_of_training
from inspector._compare.conclusions import mended_by, narrowed_to, unexplained
from inspector._compare.distance import nonfinite_counts, relative_error
from inspector._compare.evidence import Evidence, Reports
from inspector._compare.explanation import Explanation
from inspector._compare.fitting import fitted, substituted
from inspector._compare.frozen import frozen_at_export
from inspector._compare.nonfinite import origin
from inspector._compare.optimizer import optimizer_fault, provider_fault
from inspector._compare.quantization import coarsest_quantizer, lossy_quantizers
from inspector._compare.rounding import amplified_rounding, only_rounding
from inspector._compare.suspects import find_suspects
from inspector._compare.tolerance import FLOAT32, FLOAT64, QUANTIZED, Tolerance
from inspector._compare.trials import Lead, Trials
from inspector._compare.widening import precision_fault
from inspector._graph.errors import listing


def diagnose(evidence: Evidence, tolerance: Tolerance, reports: Reports) -> Explanation:
    """For a comparison that did not match. `reports` judge the model as written."""
    if evidence.sample.refused:
        found = misuse.input_order(evidence, tolerance) or misuse.input_layout(evidence, tolerance)
        if found:
            return replace(found, message=f"{evidence.sample.refused}\n{found.message}")
        return misuse.refused_input(evidence)
    wrong = [name for name, report in reports.items() if report.failed]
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
    if found := _quantization(trials):
        return found
    narrow = evidence.precision not in (FLOAT32, FLOAT64)
    overflowed = any(nonfinite_counts(trials.capture.values.get(node.outputs[0]))[1] for node in nodes if node.outputs)
    if overflowed and (found := precision_fault(trials)):
        return found
    if found := _in_training(trials):
        return found
    lead = trials.search()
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
    if found := frozen_at_export(evidence, tolerance, nodes, lead or trials.partial):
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
    # Many a guess lifts a mask, and where the reference masks nothing on these inputs, that matches by chance.
    if lead is None or (
        born.cause == "masked_softmax" and lead.change.step is None and lead.change.cause != "attribute"
    ):
        return born
    mended = mended_by(trials, lead)
    if shown or (born.cause == "masked_softmax" and lead.change.cause == "weights"):
        return replace(born, message=f"{born.message}\n{mended.message}", fix=mended.fix, witness=mended.witness)
    first = born.message.partition("\n")[0]
    return replace(
        mended, message=f"{mended.message}\nThat leads to this: {first}", suspects=tuple(filter(None, [born.culprit]))
    )


def _quantization(trials: Trials) -> Explanation | None:
    """Pass the values around a lossy quantiser: do the outputs come closer?"""
    evidence, capture = trials.evidence, trials.capture
    losses = lossy_quantizers(trials.pairing) if evidence.precision is QUANTIZED and evidence.runs else []
    names = [
        name
        for name in trials.wrong
        if name in evidence.expected and capture.shape(name) == evidence.expected[name].shape
    ]

    def error(values: dict[str, np.ndarray]) -> float:
        return max((relative_error(values.get(n, capture.value(n)), evidence.expected[n]) for n in names), default=0.0)

    before, best = error({}), None
    for loss in sorted(
        losses[:1] + sorted(losses[1:], key=lambda loss: -loss.error)[:4], key=lambda loss: capture.positions[loss.node]
    ):
        values = capture.run(capture.graph.downstream(loss.restored), loss.restored, names).values
        if (after := error({**loss.restored, **values})) < 0.8 * (best[0] if best else before):
            best = after, loss
    if best is None:
        return None
    after, loss = best
    proof = f"With its values passed on unquantised, the outputs' error falls from {before:.2g} to {after:.2g}."
    return Explanation(
        "quantization",
        f"{capture.title(loss.node)} {loss.text}\n{proof}",
        loss.node,
        fix=loss.fix,
        witness=loss.restored,
    )
