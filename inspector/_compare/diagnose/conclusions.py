"""What the trials showed, in words."""

from inspector._compare.align.suspects import MOVES, Suspect
from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.tolerance import QUANTIZED
from inspector._compare.search.fitting import Substitution
from inspector._compare.search.trials import Lead, Trials
from inspector._core.errors import listing
from inspector._core.steps import Step


def mended_by(trials: Trials, lead: Lead) -> Explanation:
    change, title = lead.change, trials.evidence.reference.title
    how = "Run without it" if change.edits[0].method == "remove" else "Run with that put right"
    origin = f" It stands for {_place(trials, change.step)}." if change.step and change.step.op != "weight" else ""
    message = f"{trials.capture.title(change.node)} {change.fault}{origin}\n{how}, {lead.gain} {title}."
    return Explanation(change.cause, message, change.node, fix=change.edits, witness=lead.gain.twins)


def narrowed_to(trials: Trials, found: Substitution) -> Explanation:
    """The node that took the reference's tensor is right, so the fault is on the way to that input."""
    capture, pairing = trials.capture, trials.pairing
    reader, place = capture.title(found.node), _place(trials, found.step)
    proof = f"Given the result of {place} in place of {capture.tensor_origin(found.tensor)!r}, {found.gain}."
    ranks = {suspect.node: rank for rank, suspect in enumerate(trials.suspects)}
    way = (
        []
        if found.tensor in pairing.proven
        else capture.cone(found.tensor, pairing.proven.__contains__, through_shape=False)
    )
    way = sorted((node for node in way if node in ranks), key=ranks.__getitem__)
    maker, witness = capture.graph.producers.get(found.tensor), found.gain.twins
    if found.permuted:
        culprit = next((node for node in way if node.op in MOVES), maker if way and maker else found.node)
        text = f"{capture.title(culprit)} has the right values in another order. {proof}"
        return Explanation("layout", text, culprit, tuple(way), witness=witness)
    if found.tensor in capture.fixed and found.step.varies:
        text = f"{reader} reads a constant where the reference has a value that depends on the input. {proof}"
        advice = (
            "The export kept the value that it saw: avoid numpy, .data, .item() and torch.tensor(x) on the way there."
        )
        return Explanation("traced_constant", f"{text}\n{advice}", found.node, witness=witness)
    if maker and maker.op == "DequantizeLinear" and found.tensor in capture.fixed:
        if not found.likeness > 0.97:
            text = f"{capture.title(maker)} gives other weights than the reference has. {proof}"
            return Explanation("weights", text, maker, (found.node,), witness=witness)
        text = f"{capture.title(maker)} gives weights far from the reference's. Check its scale and zero point. {proof}"
        return Explanation("quantization", text, maker, witness=witness)
    if not way or pairing.confirmed(found.tensor):
        text = f"{reader} is right in itself, but a step is missing before it. {proof}"
        advice = "Exporters can lose a write in place: compute the new tensor with torch.where, cat or masked_fill."
        cause = "weights" if capture.is_stored(found.tensor) else "operator"
        text = f"{reader} has another constant than the reference. {proof}" if cause == "weights" else text
        text += f"\n{advice}" if found.step.op == "written" else ""
        return Explanation(cause, text, found.node, tuple(filter(None, [maker])), witness=witness)
    weighted = any(capture.is_stored(name) and (capture.size(name) or 0) > 8 for node in way for name in node.inputs)
    cause = "unknown" if weighted else "operator"  # the operators may be right, and their weights wrong
    if len(way) == 1:
        text = f"{capture.title(way[0])} computes something else than {place}. {proof}"
        return Explanation(cause, text, way[0], witness=witness)
    names = listing(dict.fromkeys(map(capture.origin, way)), 6)
    text = f"The fault is among {names}, which together compute something else than {place}. {proof}"
    return Explanation(
        cause, f"{text}\nWhich of them is wrong could not be shown.", way[0], tuple(way), witness=witness
    )


def unexplained(trials: Trials) -> Explanation:
    evidence, capture = trials.evidence, trials.capture
    tried = f"None of {trials.count:,} changes that were tried makes it match"
    tried += ", and the search was cut short." if trials.cut_short else "."
    if not evidence.run.steps and len(trials.suspects) > 1 and not capture.failed:
        advice = "Compare with a module, a model or a recording, which also give the values inside."
        return Explanation("unknown", f"Outputs alone do not show which node is wrong. {tried} {advice}")
    first: Suspect | None = next(iter(trials.suspects), None)
    if capture.failed and (first is None or first.tier > 0):
        return Explanation("unknown", f"What ran before it shows no fault. {tried}", capture.failed)
    if first is None:
        return Explanation("unknown", "No node could be singled out.")
    title = capture.title(first.node)
    if evidence.precision is QUANTIZED:
        text = f"The error grows from layer to layer, and is first beyond 8-bit noise at {title}."
        return Explanation("unknown", f"{text} {tried} Try per-channel scales, or quantise fewer layers.")
    step = first.counterpart or next((s for s in first.nearby if s.size == capture.size(first.node.outputs[0])), None)
    theirs = evidence.run.value(first.counterpart) if first.counterpart else None
    witness = {} if theirs is None else {first.node.outputs[0]: theirs}
    if first.counterpart:
        text = f"{title} gets the same inputs as {_place(trials, step)}, and gives another result."
        return Explanation("unknown", f"{text} {tried}", first.node, witness=witness)
    near = f" The nearest is {_place(trials, step)}." if step else ""
    text = f"{title} is the first node whose result has no twin in the reference.{near}"
    return Explanation("unknown", f"{text} {tried} The fault may be in a node just after it.", first.node)


def _place(trials: Trials, step: Step | None) -> str:
    """ "PyTorch's softmax in encoder.attention (model.py:41)" """
    if step is None:
        return ""
    title = trials.evidence.reference.title
    op = "write through a view" if step.op == "written" else step.op.strip("_")
    return f"{title}'s {op}{f' in {step.module}' if step.module else ''}{f' ({step.source})' if step.source else ''}"
