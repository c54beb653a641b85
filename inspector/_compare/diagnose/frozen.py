"""Sizes and branches that were frozen at export: the model is right on other inputs, and wrong on these."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.evidence import Evidence
from inspector._compare.measure.tolerance import Tolerance
from inspector._compare.search.trials import Lead
from inspector._core.errors import listing
from inspector._core.progress import report
from inspector._core.steps import Ref, Run, Step
from inspector._graph.graph import Node
from inspector._graph.types import TensorType
from inspector._model.model import Model

Axes = dict[str, list[tuple[str, int]]]  # for each free size, the inputs and axes that have it
_MOST_PROBES, _MOST_SECONDS = 40, 15.0


def dynamic_axes(model: Model) -> Axes:
    axes: Axes = {}
    for value in model._document.graph.fed:
        for axis, size in enumerate(TensorType.of(value.type).shape or ()):
            if not isinstance(size, int):
                axes.setdefault(size or f"{value.name}[{axis}]", []).append((value.name, axis))
    return axes


def sizes_of(axes: Axes, feeds: Mapping[str, np.ndarray]) -> dict[str, int]:
    return {symbol: feeds[name].shape[axis] for symbol, ((name, axis), *_) in axes.items()}


def resized(axes: Axes, feeds: Mapping[str, np.ndarray], sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Cut or repeat the given values, so that ids stay ids and masks stay masks."""
    changed = dict(feeds)
    for symbol, size in sizes.items():
        for name, axis in axes[symbol]:
            if changed[name].shape[axis]:
                changed[name] = np.take(changed[name], np.arange(size), axis, mode="wrap")
    return changed


@np.errstate(all="ignore")
def frozen_at_export(
    evidence: Evidence, tolerance: Tolerance, suspects: Sequence[Node], lead: Lead | None
) -> Explanation | None:
    axes = dynamic_axes(evidence.model)
    if not evidence.reference.runnable or not (axes or evidence.run.escapes):
        return None
    step = lead.change.step if lead else None
    takes_numbers = lead is not None and lead.change.cause in ("attribute", "weights")
    moves, lenient = None, lead is None or (takes_numbers and step is None)
    if lead and takes_numbers and step:
        if lead.change.numbers or _computed_constants(evidence.run, step):
            moves = _how_it_moves(evidence, axes, lead, step)
        if moves is None and lead.change.cause == "attribute":
            return None
    right_on = _where_it_matches(evidence, tolerance, axes, suspects, lead, lenient=lenient or bool(moves))
    if not (moves or right_on):
        return None
    capture = evidence.capture
    culprit = (
        lead.change.node if lead else capture.failed if capture.failed in suspects[:1] else next(iter(suspects), None)
    )
    if lead is None and capture.failed and any(map(capture.is_stored, capture.failed.inputs)):
        culprit = capture.failed
    first = (
        f"{capture.title(culprit)} {lead.change.fault if lead and moves else 'is the first node to differ.'}"
        if culprit
        else ""
    )
    proof = " ".join(
        filter(None, [moves, right_on and f"With {right_on}, the model matches {evidence.reference.title}."])
    )
    where = f" ({step.source})" if step and step.source else ""
    if "the input" in (right_on or "") or "values" in (moves or ""):
        advice = (
            f"A tensor became a Python value at {listing(evidence.run.escapes, 3)}, and the export kept what it saw. "
            "Use torch.where or torch.cond in place of `if`, and avoid .item(), int() and float() on tensors."
        )
    else:
        advice = (
            f"The export kept a size that it saw{where}. Compute it from tensor.shape, with no int(), float(), "
            "len(), `if` or Python loop on it, or export with dynamo=True and dynamic_shapes."
        )
    cause = "fixed_shape" if capture.failure else "traced_constant"
    message = "\n".join(filter(None, [f"{first} {proof}".strip(), advice]))
    return Explanation(cause, message, culprit, witness=lead.gain.twins if lead else {})


def _computed_constants(run: Run, step: Step) -> list[Step]:
    """The step's constant arguments that are not simply the module's weights."""
    found = []
    for read in (run.steps[index] for index in step.reads):
        root = read
        while root.reads and run.steps[root.reads[0]].buffer == root.buffer:
            root = run.steps[root.reads[0]]
        if not read.varies and not (root.name and root.size == read.size):
            found.append(read)
    return found


def _how_it_moves(evidence: Evidence, axes: Axes, lead: Lead, step: Step) -> str | None:
    """Run the reference on other inputs: does the number that the model lacks change with them?"""
    feeds, run = evidence.sample.feeds, evidence.run
    sizes = sizes_of(axes, feeds)
    others = [{symbol: size + 1} for symbol, size in sizes.items()] + [{s: 2 * n for s, n in sizes.items()}] * bool(
        axes
    )
    probes = [(_sizes_text(other), resized(axes, feeds, other)) for other in others]
    probes += [(f"other values ({text})", changed) for text, changed in _other_values(evidence)]
    for text, changed in probes:
        probe = evidence.probe(changed, deep=bool(_computed_constants(run, step)))
        if probe is None or [s.op for s in probe.run.steps[: step.index + 1]] != [
            s.op for s in run.steps[: step.index + 1]
        ]:
            continue
        other = probe.run.steps[step.index]
        ours, theirs = _numbers(run, step), _numbers(probe.run, other)
        for was, now in zip(ours, theirs):
            if was != now and any(np.isclose(was, number) for number in lead.change.numbers):
                return f"That number is not a constant in PyTorch: it is {was:.6g} here, and {now:.6g} with {text}."
        for constant in () if lead.change.numbers else _computed_constants(run, step):
            here, there = run.value(constant), probe.run.value(probe.run.steps[constant.index])
            if here is not None and there is not None and not np.array_equal(here, there):
                return f"That tensor is not a constant in PyTorch: it changes with {text}."
    return None


def _numbers(run: Run, step: Step) -> list[float]:
    numbers: list[float] = list(step.shape)
    for argument in step.arguments.values():
        for item in argument if isinstance(argument, tuple) else (argument,):
            if isinstance(item, Ref) and (read := run.steps[item.index]).size == 1 and not read.varies:
                item = None if (value := run.value(read)) is None else value.item()
            if isinstance(item, int | float):
                numbers.append(item)
    return numbers


def _where_it_matches(
    evidence: Evidence, tolerance: Tolerance, axes: Axes, suspects: Sequence[Node], lead: Lead | None, *, lenient: bool
) -> str | None:
    """Look for inputs like the export's.

    An ordinary fault can hide on some inputs too. So a match counts only if PyTorch goes another way there, unless
    `lenient`: then nothing else explains the fault, and a match at another size is enough.
    """
    feeds, deadline, program = evidence.sample.feeds, time.monotonic() + _MOST_SECONDS, _program(evidence.run)
    ways: tuple[Callable[[int], int], ...] = (lambda n: 1, lambda n: max(n // 2, 1), lambda n: 2 * n)
    extremes = ({symbol: way(size) for symbol, size in sizes_of(axes, feeds).items()} for way in ways if axes)
    screens = (evidence.probe(resized(axes, feeds, sizes)) for sizes in extremes)
    by_size = lenient or any(probe and _program(probe.run) != program for probe in screens)
    sizes = _likely_sizes(evidence, axes, suspects, lead) if by_size else []
    by_values = ((text, changed, False) for text, changed in _other_values(evidence))
    probes = chain(by_values, ((_sizes_text(other), resized(axes, feeds, other), lenient) for other in sizes))
    for count, (text, changed, enough) in enumerate(probes):
        if count >= _MOST_PROBES or (count > 3 and time.monotonic() > deadline):
            break
        report("Trying other inputs", count)
        probe = evidence.probe(changed)
        if probe and (enough or _program(probe.run) != program) and probe.passes(tolerance):
            return text
    return None


def _program(run: Run) -> list[tuple[str, str]]:
    """The calls and the weights that a run went through. Copies come and go with a size of 1, so none counts."""
    return [(step.op, step.name) for step in run.steps if step.op not in ("clone", "view", "_unsafe_view")]


def _other_values(evidence: Evidence) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Inputs that may send an `if` on a tensor the other way."""
    if not evidence.run.escapes:
        return
    feeds = evidence.sample.feeds
    floats = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray) and value.dtype.kind == "f"}
    ways: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "negated": np.negative,
        "made positive": np.abs,
        "times 0.01": lambda x: x / 100,
        "times 100": lambda x: x * 100,
    }
    for text, way in ways.items() if floats else ():
        yield f"the input {text}", {name: way(value) for name, value in floats.items()}
    for name, value in feeds.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "biu" and value.size and value.max() <= 1:
            for number in (1, 0):
                if (value != number).any():
                    yield f"the input {name!r} all {number}", {name: np.full_like(value, number)}


def _likely_sizes(evidence: Evidence, axes: Axes, suspects: Sequence[Node], lead: Lead | None) -> list[dict[str, int]]:
    """The export's sizes are mostly still there, in the suspects' constants."""
    capture, sizes = evidence.capture, sizes_of(axes, evidence.sample.feeds)
    hints: list[float] = []
    for node in [*filter(None, [lead.change.node if lead else None, capture.failed]), *suspects[:12]]:
        for name in filter(None, node.inputs):
            value = capture.fixed_value(name) if (capture.size(name) or 0) <= 8 else None
            numbers = [] if value is None or value.dtype.kind not in "iuf" else value.reshape(-1).tolist()
            hints += [h for n in numbers if 0 < n < 1e5 for h in (n, 1 / n, n * n, n**-2, n**0.5, 2 * n)]
            hints += capture.shape(name) or () if name in capture.fixed or node is capture.failed else ()
    whole = [round(hint) for hint in hints if abs(hint - round(hint)) < 1e-3 and hint >= 1]
    spatial = [symbol for symbol, ((_, axis), *_) in axes.items() if axis > 0]
    groups = ([spatial] if len(spatial) > 1 else []) + [[symbol] for symbol in axes]
    options = [dict.fromkeys(group, size) for group in groups for size in list(dict.fromkeys(whole))[:5]]
    options[5:5] = [{symbol: sizes[symbol] // 2 for symbol in spatial}] * bool(spatial)
    for way in (lambda n: 1, lambda n: n // 2, lambda n: 2 * n, lambda n: n - 1, lambda n: n + 1):
        options += [{symbol: way(sizes[symbol]) for symbol in group} for group in groups]
    options += [dict.fromkeys(group, size) for size in (2, 4, 8, 3, 5, 6, 16, 10, 7, 12, 32) for group in groups]
    sensible = [
        o for o in options if all(1 <= n <= max(4 * sizes[s], 64) for s, n in o.items()) and o.items() - sizes.items()
    ]
    return list({tuple(option.items()): option for option in sensible}.values())


def _sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{symbol}={size}" for symbol, size in sizes.items())
