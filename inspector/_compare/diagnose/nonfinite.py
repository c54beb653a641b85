"""Where a NaN or an Inf is born, and why."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from inspector._compare.align.pairing import Pairing
from inspector._compare.align.suspects import HEAVY
from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.diagnose.widening import first_damage, float32_fix, remedy, run_wide, wider_than
from inspector._compare.measure.capture import Capture
from inspector._compare.measure.distance import is_numeric, nonfinite_counts
from inspector._core.errors import listing
from inspector._core.findings import Finding
from inspector._graph.graph import Node

Rule = Callable[[Node, list[np.ndarray]], str | None]
_DOMAINS: dict[str, Rule] = {}
_MOST_WARNINGS = 5


def explains(*ops: str) -> Callable[[Rule], Rule]:
    """A rule says which of the node's inputs lie outside the operator's domain, or None if none does."""

    def register(rule: Rule) -> Rule:
        _DOMAINS.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _places(text: str, where: np.ndarray) -> str | None:
    return f"{text} in {int(where.sum()):,} places" if where.any() else None


@explains("Div", "Mod", "Reciprocal")
def division_by_zero(node: Node, inputs: list[np.ndarray]) -> str | None:
    both = _places("divides 0 by 0", (inputs[0] == 0) & (inputs[-1] == 0)) if len(inputs) > 1 else None
    return both or _places("divides by 0", inputs[-1] == 0)


@explains("Sqrt")
def root_of_a_negative(node: Node, inputs: list[np.ndarray]) -> str | None:
    return _places("takes the root of a negative number", inputs[0] < 0)


@explains("Log")
def logarithm_of_a_negative(node: Node, inputs: list[np.ndarray]) -> str | None:
    negative = _places("takes the logarithm of a negative number", inputs[0] < 0)
    return negative or _places("takes the logarithm of 0", inputs[0] == 0)


@explains("Pow")
def fractional_power(node: Node, inputs: list[np.ndarray]) -> str | None:
    base, exponent = inputs
    fractional = _places("raises a negative number to a fractional power", (base < 0) & (exponent % 1 != 0))
    return fractional or _places("raises 0 to a negative power", (base == 0) & (exponent < 0))


@explains("Asin", "Acos", "Atanh", "Acosh")
def outside_the_unit_range(node: Node, inputs: list[np.ndarray]) -> str | None:
    x = inputs[0]
    outside = x < 1 if node.op == "Acosh" else np.abs(x) >= 1 if node.op == "Atanh" else np.abs(x) > 1
    return _places("gets a value outside its range", outside)


@explains("BatchNormalization")
def negative_variance(node: Node, inputs: list[np.ndarray]) -> str | None:
    return _places("has a variance that is not positive", inputs[4] + node.attributes.get("epsilon", 1e-5) <= 0)


@explains("LayerNormalization", "InstanceNormalization", "GroupNormalization")
def no_epsilon(node: Node, inputs: list[np.ndarray]) -> str | None:
    return (
        "divides by a spread of 0, as its epsilon is not positive" if node.attributes.get("epsilon", 1) <= 0 else None
    )


def _carrying(capture: Capture, node: Node, kind: int) -> list[str]:
    """The inputs that bring NaN (kind 0) or Inf (kind 1) into the node's result."""
    if node.op == "Where":
        condition, test = capture.value(node.inputs[0]), (np.isnan, np.isinf)[kind]
        return [
            name
            for name, taken in zip(node.inputs[1:], (condition, ~condition))
            if (test(capture.value(name)) & taken).any()
        ]
    return [name for name in node.reads if nonfinite_counts(capture.value(name))[kind]]


def _birth(capture: Capture, name: str, kind: int) -> tuple[Node | None, str]:
    """The earliest node whose NaN or Inf reaches the tensor. Where that is an input or a constant: its reader."""
    pending: list[tuple[Node | None, str]] = [(None, name)]
    seen, births = {name}, []
    while pending:
        reader, name = pending.pop()
        node = capture.graph.producers.get(name)
        if node is None or node.op in ("Constant", "ConstantOfShape"):
            births.append((reader, name))
        elif not (carriers := _carrying(capture, node, kind)):
            births.append((node, name))
        else:
            passing = node.op == "Identity" and name in capture.fixed
            pending += [(reader if passing else node, carrier) for carrier in carriers if carrier not in seen]
            seen.update(carriers)
    return min(births, key=lambda birth: capture.positions[birth[0]] if birth[0] else -1)


def _too_large_for_float16(pairing: Pairing, name: str) -> float | None:
    """The reference's number, where the model's float16 constant has Inf and the reference has none."""
    capture, run = pairing.capture, pairing.twins.run
    if capture.dtype(name) != np.float16 or name not in capture.fixed:
        return None
    numbers = [value for step in run.steps for value in step.arguments.values() if isinstance(value, float)]
    for step in run.steps:
        if not step.varies and step.size in (1, capture.size(name)) and is_numeric(value := run.value(step)):
            numbers += [float(value.min()), float(value.max())]
    return None if np.isinf(numbers).any() else next((number for number in numbers if abs(number) > 65504), None)


def origin(pairing: Pairing, output: str) -> Explanation:
    capture = pairing.capture
    kind = 0 if nonfinite_counts(capture.value(output))[0] else 1
    word = ("NaN", "Inf")[kind]
    node, name = _birth(capture, output, kind)
    if name in capture.graph.input_names:
        return Explanation("unknown", f"The input {name!r} holds {word} already, so no node is to blame.")
    if node is None:
        return Explanation("weights", f"The output {name!r} is a constant that holds {word}.")
    if name not in node.outputs:
        return Explanation("weights", f"{capture.title(node)} reads the constant {name!r}, which holds {word}.", node)
    made = f"{capture.title(node)} made {nonfinite_counts(capture.value(name))[kind]:,} {word} from inputs with none."
    infinite = _carrying(capture, node, 1) if kind == 0 else []
    for tensor in infinite:
        earlier, born = _birth(capture, tensor, 1)
        if (number := _too_large_for_float16(pairing, born)) is not None:
            why = f"The constant {born!r} is Inf in float16, where the reference has {number:.3g}."
            advice = "Use torch.finfo(x.dtype).min, or a number within 65,504, in its place."
            return Explanation("precision", f"{made}\n{why} {advice}", node, tuple(filter(None, [earlier])))
        if earlier and born in earlier.outputs and (found := _from_finite(capture, earlier, born)):
            if found.cause == "precision" or not _masked_rows(capture, node):
                message = f"{found.message}\nFrom that Inf, {made.replace(' from inputs with none', '')}"
                return replace(found, message=message, suspects=(earlier, node))
    if rows := _masked_rows(capture, node):
        story, makers = _mask_story(pairing, infinite[0])
        return Explanation("masked_softmax", f"{made}\n{rows} {story}", node, makers)
    if infinite:
        how = f"Its input {infinite[0]!r} holds Inf, and Inf - Inf, 0 * Inf and Inf / Inf have no value in any type."
        return Explanation("domain", f"{made}\n{how} Use a large finite number in its place.", node)
    found = _from_finite(capture, node, name)
    if found is None:
        return Explanation("unknown", f"{made}\nNo rule or experiment shows why.", node)
    why = found.message.replace(capture.title(node), "It", 1) if found.culprit is node else found.message
    return replace(found, message=f"{made}\n{why}", suspects=(node,))


def _from_finite(capture: Capture, node: Node, name: str) -> Explanation | None:
    """Precision if it goes away in a wider type, from this node or from a few before it; else the operator's domain."""
    inputs = [np.asarray(capture.value(read), np.float64) for read in node.inputs if read]
    outside = _DOMAINS[node.op](node, inputs) if node.op in _DOMAINS and not node.domain else None

    def boundary(tensor: str) -> bool:
        producer = capture.graph.producers.get(tensor)
        return tensor in capture.fixed or producer is None or producer.op in HEAVY

    for nodes in ([node], capture.cone(name, boundary)[-16:]):
        dtype = wider_than(capture, nodes)
        wide = run_wide(capture, nodes, dtype) if dtype else {}
        if dtype and name in wide and not any(nonfinite_counts(wide[name])):
            culprit, how = first_damage(capture, nodes, wide) or (node, "overflows on the way to its result.")
            if culprit is node and outside is None and "overflows" not in how:
                how = "overflows on the way to its result."
            then = f" Then {capture.title(node)} {outside}." if outside and culprit is not node else ""
            message = f"{capture.title(culprit)} {how}{then} In {dtype} all values are finite. {remedy(dtype)}"
            fix = float32_fix(capture, culprit) if dtype == np.float32 else ()
            return Explanation("precision", message, culprit, fix=fix)
    if outside:
        advice = "A wider type does not help. Clamp its input or add a small epsilon in the PyTorch code."
        return Explanation("domain", f"{capture.title(node)} {outside}. {advice}", node)
    if node.op in ("Exp", "Pow", "Sinh", "Cosh", "Softplus") and nonfinite_counts(capture.value(name))[1]:
        how = f"overflows even float64: its input reaches {np.abs(inputs[0]).max():.3g}."
        return Explanation("precision", f"{capture.title(node)} {how} {remedy(np.dtype('f8'))}", node)
    return None


def _masked_rows(capture: Capture, node: Node) -> str | None:
    """A row of only -inf has no maximum to subtract, so the whole row becomes NaN."""
    scores = capture.value(node.inputs[0])
    if node.op in ("Softmax", "LogSoftmax"):
        old = (capture.opset("") or 13) < 13  # there, a row is all from the axis on
        axis = node.attributes.get("axis", 1 if old else -1) % scores.ndim
        rows = np.isneginf(scores).all(tuple(range(axis, scores.ndim)) if old else axis)
    elif node.op == "Sub" and (maker := capture.graph.producers.get(node.inputs[1])) and maker.op == "ReduceMax":
        rows = np.isneginf(capture.value(node.inputs[1]))  # a softmax that is spelled out
    else:
        return None
    return f"{int(rows.sum()):,} of its {rows.size:,} rows are entirely -inf." if rows.any() else None


def _mask_story(pairing: Pairing, scores: str) -> tuple[str, tuple[Node, ...]]:
    capture = pairing.capture
    masking, source = _birth(capture, scores, 1)
    if masking is None:
        return f"They come from {source!r}.", ()
    mask = masking.inputs[0] if masking.op == "Where" else source
    values = capture.value(mask)
    hidden = np.isneginf(values) if values.dtype != bool else values if source == masking.inputs[1] else ~values
    count = "everywhere" if hidden.all() else f"in {int(hidden.sum()):,} of {hidden.size:,} places"
    story = f"They come from {capture.title(masking)}, whose mask {capture.tensor_origin(mask)!r} hides values {count}"
    makers = capture.cone(mask, lambda _: False, through_shape=False)
    if mask not in capture.fixed:
        reads = {mask, *(name for node in makers if node.op != "Shape" for name in node.reads)}
        inputs = listing(name for name in capture.graph.input_names if name in reads)
        advice = "Let each row attend to one place at least, or mask with a large finite number."
        return f"{story} and follows from the input {inputs}. {advice}", (masking,)
    shapes = [node for node in makers if node.op == "Shape"]
    stop = f" Only the size of its data reaches it, through {capture.title(shapes[-1])}." if shapes else ""
    story += f". It is a constant, and does not depend on the values of any model input.{stop}"
    for step in pairing.twins.run.steps if values.dtype == bool else ():
        if step.op in ("masked_fill", "where") and (ref := step.arguments.get("mask", step.arguments.get("condition"))):
            theirs = pairing.twins.run.value(pairing.twins.run.steps[ref.index])
            if theirs is not None and theirs.size == values.size:
                where = f" ({step.source})" if step.source else ""
                count = f"{int(theirs.sum()):,} of {theirs.size:,}"
                story += f"\nPyTorch's first mask of this size is True in {count} places{where}."
                break
    return f"{story}\nLook for a slice assignment that was lost in the export.", (masking, *reversed(makers[-4:]))


def hidden_nans(capture: Capture) -> Iterator[Finding]:
    """NaN that a Where keeps from the outputs."""
    reported: set[Node] = set()
    for node in capture.graph.ordered:
        if node.op != "Where" or node.outputs[0] not in capture.values or len(reported) >= _MOST_WARNINGS:
            continue
        tainted = [read for read in node.inputs[1:] if nonfinite_counts(capture.value(read))[0]]
        born, tensor = _birth(capture, tainted[0], 0) if tainted else (None, "")
        if born and born not in reported and tensor in born.outputs:
            if not nonfinite_counts(capture.values[node.outputs[0]])[0]:
                reported.add(born)
                made = f"{capture.title(born)} makes {nonfinite_counts(capture.value(tensor))[0]:,} NaN"
                why = f"{made}, which {capture.title(node)} hides. {_masked_rows(capture, born) or ''}".strip()
                message = f"{why} A runtime that assumes finite numbers may let them through."
                yield Finding("hidden_nan", "warning", capture.origin(born), message)


def hidden_overflows(capture: Capture, outputs_survive: bool) -> Iterator[Finding]:
    """Inf that appears only where each result is stored in float16."""
    nodes = [
        node
        for node in (capture.graph.ordered if capture.in_float16 else ())
        if node.outputs and capture.dtype(node.outputs[0]) == np.float16 and node.outputs[0] not in capture.fixed
        if nonfinite_counts(capture.values[node.outputs[0]])[1] and not _carrying(capture, node, 1)
    ]
    effect = "The outputs do not suffer from it." if outputs_survive else "The outputs are then wrong."
    for node in nodes[:_MOST_WARNINGS]:
        count = nonfinite_counts(capture.values[node.outputs[0]])[1]
        more = len(nodes) - _MOST_WARNINGS if node is nodes[:_MOST_WARNINGS][-1] else 0
        message = (
            f"{capture.title(node)} makes {count:,} Inf when each result is stored in float16, as on a GPU. {effect} "
            f"The CPU can hide this, as it computes such chains in float32.{f' So do {more} more nodes.' * (more > 0)}"
        )
        fix = () if outputs_survive else float32_fix(capture, node)
        yield Finding("float16_overflow", "warning", capture.origin(node), message, fix)
