"""Faults that belong to no node: the module's mode, and the order or layout of inputs and outputs."""

from collections.abc import Iterator, Mapping
from itertools import islice, permutations

import numpy as np

from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.evidence import Evidence
from inspector._compare.measure.outputs import judge
from inspector._compare.measure.tolerance import Tolerance
from inspector._compare.references.kinds import FunctionReference
from inspector._compare.search.changes import current_value
from inspector._core.edits import Edit
from inspector._core.errors import listing
from inspector._graph.types import shape_text
from inspector._runtime.inputs import InputRefused, prepare_inputs


def training_module(evidence: Evidence, tolerance: Tolerance) -> Explanation | None:
    run, reference = evidence.run, evidence.reference
    if not run.training:
        return None
    message = (
        f"The module is in training mode: {listing(run.training, 4)} dropped values or used the batch's statistics."
    )
    if not isinstance(reference, FunctionReference):
        return Explanation("training_mode", f"{message} Call module.eval() and record it again.")
    calm = reference.run(evidence.sample, None, evaluating=True)
    if evidence.against(calm).passes(tolerance):
        outcome = "Run as after eval(), it matches the model. Call module.eval() before you compare."
    elif calm.training:
        outcome = "It does so after eval() too: pass training=self.training to the functional call there."
    elif all(np.array_equal(value, calm.outputs.get(path, ())) for path, value in run.outputs.items()):
        return None  # that part does not reach the outputs
    else:
        outcome = "As after eval() it gives other results, though not yet the model's. Call module.eval() first."
    capture = evidence.capture
    for node in capture.graph.ordered:
        if node.op in ("Dropout", "BatchNormalization") and current_value(capture, node, "training_mode"):
            outcome += f"\n{capture.title(node)} is in training mode in the file too, so export again after that."
            return Explanation("training_mode", f"{message}\n{outcome}", node)
    return Explanation("training_mode", f"{message}\n{outcome}")


def output_order(evidence: Evidence, tolerance: Tolerance, wrong: list[str]) -> Explanation | None:
    actual, outputs = evidence.arrays(evidence.written), evidence.theirs
    free, pairs = [evidence.pairs[name] for name in wrong if name in evidence.pairs], dict(evidence.pairs)
    for name in wrong:
        others = (path for path in free if path != evidence.pairs.get(name))
        fitting = (p for p in others if not judge(name, actual[name], outputs[p], tolerance, evidence.precision).failed)
        if (path := next(fitting, None)) is None:
            return None
        pairs[name] = path
        free.remove(path)
    chosen = {name: int(path) if path.isdigit() else path for name, path in pairs.items()}
    return Explanation(
        "output_order",
        f"The outputs are right, but in another order than those of {evidence.reference.title}: paired as {chosen}, "
        f"all match.\nCorrect output_names in the export, or pass outputs={chosen} to compare.",
    )


def output_layout(evidence: Evidence, tolerance: Tolerance, wrong: list[str]) -> Explanation | None:
    actual, texts, edits = evidence.arrays(evidence.written), [], []
    for name in wrong:
        ours, theirs = actual[name], evidence.expected.get(name)
        if theirs is None or ours.size != theirs.size:
            return None
        forms: list[tuple[str, Edit | None, np.ndarray]] = [
            (f"transposed by {list(o)}", Edit("append", ("Transpose", name), {"perm": o}), ours.transpose(o))
            for o in _orders(ours, theirs.shape)
        ]
        forms.append((f"reshaped to {shape_text(theirs.shape)}", None, ours.reshape(theirs.shape)))
        found = next((f for f in forms if not judge(name, f[2], theirs, tolerance, evidence.precision).failed), None)
        if found is None:
            return None
        texts.append(f"The output {name!r} has the right values in another layout: {found[0]}, it matches.")
        edits.append(found[1])
    return Explanation("layout", "\n".join(texts), fix=tuple(filter(None, edits)))


def input_order(evidence: Evidence, tolerance: Tolerance) -> Explanation | None:
    feeds, names = evidence.sample.feeds, _doubtful_inputs(evidence)
    for order in islice(permutations(names), 1, 24):
        moved = {name: other for name, other in zip(names, order) if name != other}
        if _passes_on(evidence, tolerance, {name: feeds[other] for name, other in moved.items()}):
            inputs = evidence.model.inputs
            swaps = ", ".join(f"{name!r} wants what {other!r} got" for name, other in moved.items())
            right = [next(name for name in inputs if moved.get(name, name) == given) for given in inputs]
            return Explanation(
                "input_order",
                f"The model takes its inputs in another order than {evidence.reference.title}: {swaps}. Fed that way, "
                f"it matches.\nPass them in the order of the module's forward in the wrapper that you export, or call "
                f"editor.reorder_inputs({right}).",
            )
    return None


def input_layout(evidence: Evidence, tolerance: Tolerance) -> Explanation | None:
    for name in _doubtful_inputs(evidence):
        value, declared = evidence.sample.feeds[name], evidence.model._type(name).shape
        for order in islice(_orders(value, declared), 8):
            if _passes_on(evidence, tolerance, {name: np.ascontiguousarray(value.transpose(order))}):
                return Explanation(
                    "layout",
                    f"The model takes the input {name!r} in another layout than {evidence.reference.title}: "
                    f"transposed by {list(order)}, it matches.\nFeed it x.permute{order}, or export without that step.",
                )
    return None


def refused_input(evidence: Evidence) -> Explanation:
    refused, feeds = evidence.sample.refused, evidence.sample.feeds
    message = f"The model refuses inputs that {evidence.reference.title} takes. {refused}"
    name = (refused.input if refused else None) or ""
    declared = evidence.model._type(name).shape
    if name not in feeds or declared is None or len(declared) != feeds[name].ndim:
        return Explanation("unknown", message)
    axes = [axis for axis, (a, b) in enumerate(zip(declared, feeds[name].shape)) if isinstance(a, int) and a != b]
    if not axes:
        return Explanation("unknown", message)
    dynamic = {name: {axis: "batch" if axis == 0 else f"axis{axis}" for axis in axes}}
    advice = f"The export fixed that size. Export again with dynamic_axes={dynamic}, or the same as dynamic_shapes"
    return Explanation("fixed_shape", f"{message}\n{advice}{', or call editor.make_batch_dynamic()' * (axes == [0])}.")


def _orders(value: np.ndarray, shape: tuple[object, ...] | None) -> Iterator[tuple[int, ...]]:
    """The other axis orders that give this shape, channels first and last before the rest."""
    rank = value.ndim
    if not 2 <= rank <= 6 or (shape is not None and len(shape) != rank):
        return
    usual = [(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))]
    for order in dict.fromkeys([*usual, *permutations(range(rank))]):
        fits = shape is None or all(value.shape[a] == size for a, size in zip(order, shape) if isinstance(size, int))
        if fits and list(order) != sorted(order):
            yield order


def _passes_on(evidence: Evidence, tolerance: Tolerance, changed: Mapping[str, np.ndarray]) -> bool:
    try:
        feeds = prepare_inputs(evidence.model, {**evidence.sample.feeds, **changed}).feeds
    except InputRefused:
        return False
    return evidence.with_feeds(feeds).passes(tolerance)


def _doubtful_inputs(evidence: Evidence) -> list[str]:
    """All but those that, alone, lead to a tensor whose twin comes from the matching argument alone."""
    names = [name for name, value in evidence.sample.feeds.items() if isinstance(value, np.ndarray)]
    if evidence.sample.refused:
        return names
    theirs: list[frozenset[str]] = []
    for step in evidence.run.steps:
        theirs.append(frozenset([step.name] if step.op == "input" else ()).union(*(theirs[i] for i in step.reads)))
    ours, right = {name: frozenset([name]) for name in names}, set[str]()
    for node in evidence.capture.graph.ordered:
        sources = frozenset[str]().union(*(ours.get(name, ()) for name in node.reads if node.op != "Shape"))
        for name in node.outputs:
            ours[name] = sources
            if len(sources) == 1 and name in evidence.pairing.proven and (pair := evidence.pairing.confirmed(name)):
                if theirs[pair.step.index] == {evidence.sample.paths.get(source) for source in sources}:
                    right |= sources
    return [name for name in names if name not in right]
