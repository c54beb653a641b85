"""Running nodes in a wider float, to tell a fault of precision from one of logic."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.capture import Capture
from inspector._compare.measure.distance import nonfinite_counts, relative_error
from inspector._compare.search.trials import Trials
from inspector._core.edits import Edit
from inspector._graph.graph import Node
from inspector._graph.types import elem_type_of, is_float

_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT)


def wider_than(capture: Capture, nodes: Sequence[Node]) -> np.dtype | None:
    dtypes = [capture.dtype(name) for node in nodes for name in node.outputs]
    sizes = [dtype.itemsize for dtype in dtypes if dtype is not None and is_float(dtype)]
    return None if not sizes or min(sizes) > 4 else np.dtype("f4" if min(sizes) < 4 else "f8")


def run_wide(capture: Capture, nodes: Sequence[Node], dtype: np.dtype) -> Mapping[str, Any]:
    made, given = {name for node in nodes for name in node.outputs}, {}
    for node in nodes:
        for name in node.inputs[: 1 if node.op == "Resize" else None]:  # its scales are always float32
            value = capture.value(name) if name and name not in made else None
            if isinstance(value, np.ndarray) and is_float(value.dtype):
                given[name] = value.astype(dtype)
    wide = [
        Node.make("Cast", node.inputs, node.outputs, node.name, {"to": elem_type_of(dtype)})
        if node.op == "Cast" and node.attributes.get("to") in _FLOATS
        else node
        for node in nodes
    ]
    return capture.run(wide, given).values


def first_damage(capture: Capture, nodes: Sequence[Node], wide: Mapping[str, Any]) -> tuple[Node, str] | None:
    """The node where the narrow run leaves the wide one, and how."""
    errors: dict[str, float] = {}
    worst: tuple[float, Node, str] | None = None
    for node in nodes:
        narrow, exact = capture.values.get(node.outputs[0]), wide.get(node.outputs[0])
        inherited = max((errors.get(name, 0.0) for name in node.reads), default=0.0)
        errors[node.outputs[0]] = inherited
        if not (isinstance(narrow, np.ndarray) and isinstance(exact, np.ndarray) and is_float(narrow.dtype)):
            continue
        if overflowed := nonfinite_counts(narrow)[1] - nonfinite_counts(exact)[1]:
            largest = np.abs(exact[np.isfinite(exact)]).max(initial=0)
            return node, f"overflows {narrow.dtype}: {overflowed:,} of its values, up to {largest:.3g}, become Inf."
        error = errors[node.outputs[0]] = relative_error(narrow, exact)
        vanished = (narrow == 0) & (exact != 0)
        tiny = vanished.any() and np.abs(exact[vanished]).max() < _smallest(narrow.dtype)
        if tiny and (vanished.mean() > 0.05 or node.op in ("Add", "ReduceMean", "ReduceSum")):
            return node, f"underflows {narrow.dtype}: {int(vanished.sum()):,} of its values become 0."
        jump = min(error, 1.0) / max(inherited, 1e-3 if narrow.itemsize < 4 else 1e-7)
        if np.isfinite(error) and (worst is None or jump > worst[0]):
            how = "subtracts numbers that are nearly equal, and " if node.op in ("Sub", "Add") else ""
            worst = jump, node, f"{how}loses its digits in {narrow.dtype}: it is off by {error:.2g} of its size."
    return worst and worst[1:]


def _smallest(dtype: np.dtype) -> float:
    return 6e-8 if dtype == np.float16 else 1e-37


def precision_fault(trials: Trials) -> Explanation | None:
    """The suspects and the nodes after them in a wider type: do they match then?"""
    capture = trials.capture
    first = [s.node for s in trials.suspects if s.tier < 3 and s.node.outputs[0] not in capture.fixed]
    dtype = wider_than(capture, first)
    if dtype is None or capture.failure:
        return None
    # Digits are often lost a step or two before the loss shows.
    lead_in = {p for node in first for name in node.inputs if (p := capture.graph.producers.get(name))}
    lead_in |= {p for node in lead_in for name in node.inputs if (p := capture.graph.producers.get(name))}
    for start in (first, [*first, *(node for node in lead_in if node.outputs[0] not in capture.fixed)]):
        nodes = [node for node in trials.window(tuple(start), 1, 16) if node.outputs[0] not in capture.fixed]
        wide = run_wide(capture, nodes, dtype)
        branch = trials.pairing.branch()
        branch.add(nodes, wide)
        gain = trials.gain_in(branch, wide, tuple(start))
        if gain and gain.convincing and (damage := first_damage(capture, nodes, wide)):
            node, how = damage
            message = f"{capture.title(node)} {how}\nComputed in {dtype}, {gain}. {remedy(dtype)}"
            fix = float32_fix(capture, node) if dtype == np.float32 else ()
            return Explanation("precision", message, node, fix=fix, witness=gain.twins)
    return None


def remedy(dtype: np.dtype) -> str:
    if dtype == np.float32:
        return "Keep this part of the model in float32."
    return "Use a form that is numerically safe, such as the library's own softmax, logsumexp or var."


def float32_fix(capture: Capture, culprit: Node) -> tuple[Edit, ...]:
    """From the culprit on, until the values fit into float16 again."""
    nodes = [culprit, *capture.graph.downstream(culprit.outputs)[:24]]
    wide = run_wide(capture, nodes, np.dtype("f4"))
    unfit, kept = set[str](), []
    for node in nodes:
        if node is culprit or unfit.intersection(node.reads):
            kept.append(capture.origin(node))
            for name in node.outputs:
                value = wide.get(name)
                if isinstance(value, np.ndarray) and is_float(value.dtype):
                    size = np.abs(value[np.isfinite(value) & (value != 0)])
                    if node is culprit or (size.size and (size.max() > 6e4 or np.median(size) < 1e-4)):
                        unfit.add(name)
    return (Edit("run_in_float32", (list(dict.fromkeys(kept)),)),)
