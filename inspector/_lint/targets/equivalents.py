"""Other ways to compute a node, for when the values that a target takes would change its result.

Each form keeps the node, with the values that the target takes, and puts the difference in front of it. So a form and
the plain fix can be applied in either order. A form is offered only after it has been measured.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from inspector._core.edits import Edit
from inspector._core.findings import Finding
from inspector._edit.apply import apply_edits
from inspector._graph.graph import Node
from inspector._graph.schema import effective_attributes
from inspector._graph.types import numpy_dtype
from inspector._lint.measuring import Meter, with_effect
from inspector._lint.subject import Subject
from inspector._lint.targets.checks import objections, resize_scales
from inspector._lint.targets.reading import Target
from inspector._runtime.execute import execute

_LONGEST_AXIS = 4096  # a matrix that resamples an axis grows with its square

Form = tuple[str, list[Edit], dict[str, Any]]  # its description, its edits, and further values for the node
Forms = Callable[[Meter, Node, Mapping[str, Any]], Iterator[Form]]  # given the values that the target wants
_FORMS: dict[str, list[Forms]] = {}


def _rewrites(*ops: str) -> Callable[[Forms], Forms]:
    def register(forms: Forms) -> Forms:
        for op in ops:
            _FORMS.setdefault(op, []).append(forms)
        return forms

    return register


def equivalent_form(meter: Meter, target: Target, node: Node) -> Finding | None:
    """The first form that the target accepts and that leaves the outputs as they are."""
    wanted = {key: value for found in objections(meter.subject, target, node) for key, value in found.values.items()}
    for forms in _FORMS.get(node.op, ()) if not node.domain else ():
        for description, edits, values in forms(meter, node, wanted):
            fix = (*edits, Edit("set_attributes", (node.name,), {**wanted, **values}))
            effect = meter.effect(fix)
            if effect and effect.changes_outputs is False and _is_accepted(meter.subject, target, fix):
                message = f"{node} can be computed in a way that {target} accepts: {description}."
                return with_effect(Finding("equivalent_form", "info", node.name, message, fix), effect)
    return None


def _is_accepted(before: Subject, target: Target, fix: tuple[Edit, ...]) -> bool:
    after = Subject(apply_edits(before.model, fix))
    nodes = (node for name, node in after.document.nodes.items() if before.document.nodes.get(name) is not node)
    return not any(objections(after, target, node) for node in nodes)


def _before(node: Node, op: str, *constants: Any, **attributes: Any) -> Edit:
    return Edit("insert_before", (op, node.name, 0, *constants), attributes)


def _sizes(subject: Subject, node: Node) -> tuple[Any, Any]:
    return subject.input(node, 0).shape, subject.value(node.outputs[0], node).shape


def _unscaled(subject: Subject, node: Node) -> dict[str, Any]:
    """The values that make the Resize keep its input's size. Sizes are those of the output, so they can stay."""
    scales = resize_scales(subject, node)
    return {"scales": [1.0] * len(scales)} if scales else {}


def _scale_by_axis(subject: Subject, node: Node) -> dict[int, float]:
    scales, rank = resize_scales(subject, node) or [], len(subject.input(node, 0).shape or ())
    return {axis % rank: scale for axis, scale in zip(node.attributes.get("axes") or range(rank), scales) if rank}


@_rewrites("Resize")
def sizes_for_scales(meter: Meter, node: Node, wanted: Mapping[str, Any]) -> Iterator[Form]:
    _, after = _sizes(meter.subject, node)
    is_static = after and all(isinstance(size, int) for size in after)
    if is_static and not wanted and node.attributes.get("mode") == "linear" and "axes" not in node.attributes:
        yield f"with the sizes {after} in place of scales", [], {"scales": None, "sizes": list(after)}


@_rewrites("Resize", "Upsample")
def every_nth(meter: Meter, node: Node, wanted: Mapping[str, Any]) -> Iterator[Form]:
    """This one holds at every input size."""
    steps = {axis: 1 / scale for axis, scale in _scale_by_axis(meter.subject, node).items() if scale != 1}
    if (
        steps
        and node.attributes.get("mode", "nearest") == "nearest"
        and all(s in (2, 4, 8, 16) for s in steps.values())
    ):
        strides = np.array(list(steps.values()), np.int64)
        edit = _before(node, "Slice", 0 * strides, 1 - strides, np.array(list(steps)), strides)
        yield "a Slice with steps, after which it has nothing left to do", [edit], _unscaled(meter.subject, node)


def _resampling_matrix(meter: Meter, node: Node, axis: int, old: int, new: int) -> np.ndarray | None:
    """What the node does along one axis, found by running it on the rows of an identity matrix."""
    scale = _scale_by_axis(meter.subject, node).get(axis)
    attributes = {name: value for name, value in node.attributes.items() if name not in ("axes", "scales")}
    values = {"rows": np.eye(old, dtype=np.float32), "scales": np.array([1, scale or 1], np.float32)}
    values |= {"sizes": np.array([old, new]), "empty": np.zeros(0, np.float32)}
    unused = "" if meter.subject.document.opsets.get("", 0) >= 13 else "empty"
    inputs = ["rows", unused, "scales"] if scale else ["rows", unused, unused, "sizes"]
    if len(node.inputs) < 3:
        inputs = ["rows", "scales"][: len(node.inputs)]
        attributes |= {"scales": [1.0, scale]} if len(node.inputs) == 1 else {}
    probe = Node.make(node.op, inputs, ["matrix"], "probe", attributes)
    matrix = execute(meter.subject.document, values, nodes=[probe], runtime=meter.runtime).values.get("matrix")
    return matrix if matrix is not None and matrix.shape == (old, new) else None


@_rewrites("Resize", "Upsample")
def axis_by_axis(meter: Meter, node: Node, wanted: Mapping[str, Any]) -> Iterator[Form]:
    before, after = _sizes(meter.subject, node)
    dtype = numpy_dtype(meter.subject.input(node, 0).elem)
    if not before or not after or dtype is None:
        return
    edits = []
    for axis, (old, new) in enumerate(zip(before, after)):
        if old == new:
            continue
        if not (isinstance(old, int) and isinstance(new, int) and 0 < min(old, new) <= max(old, new) <= _LONGEST_AXIS):
            return
        matrix = _resampling_matrix(meter, node, axis, old, new)
        if matrix is None:
            return
        if node.attributes.get("mode", "nearest") == "nearest":
            edits.append(_before(node, "Gather", matrix.argmax(0), axis=axis))
        else:
            perm = list(range(len(before)))
            perm[axis], perm[-1] = perm[-1], perm[axis]
            turn = [_before(node, "Transpose", perm=perm)] * (perm != sorted(perm))
            edits += [*turn, _before(node, "MatMul", matrix.astype(dtype)), *turn]
    if edits:
        way = "Gather of constant positions" if edits[0].args[0] == "Gather" else "MatMul with constant weights"
        description = f"a {way} for each axis, after which it has nothing left to do"
        yield description, edits, _unscaled(meter.subject, node)


@_rewrites("AveragePool")
def padded_first(meter: Meter, node: Node, wanted: Mapping[str, Any]) -> Iterator[Form]:
    pads = node.attributes.get("pads")
    if pads and "count_include_pad" in wanted:
        half = len(pads) // 2
        edit = _before(node, "Pad", pads=[0, 0, *pads[:half], 0, 0, *pads[half:]])
        yield "a Pad with zeros in front of it", [edit], {"pads": [0] * len(pads)}


@_rewrites("AveragePool", "MaxPool")
def padded_at_the_end(meter: Meter, node: Node, wanted: Mapping[str, Any]) -> Iterator[Form]:
    """Rounding the number of windows up is the same as padding the end until the last one fits."""
    before, after = _sizes(meter.subject, node)
    if "ceil_mode" in wanted and before and after and all(isinstance(size, int) for size in before[2:]):
        count = len(before) - 2
        pads = list(node.attributes.get("pads") or [0] * 2 * count)
        strides = node.attributes.get("strides") or [1] * count
        for axis, (kernel, stride) in enumerate(zip(node.attributes["kernel_shape"], strides)):
            needed = (after[axis + 2] - 1) * stride + kernel - before[axis + 2] - pads[axis]
            pads[count + axis] = max(pads[count + axis], needed)
        yield f"with pads={pads} in place of ceil_mode", [], {"pads": pads}


@_rewrites("Flatten")
def reshaped_first(meter: Meter, node: Node, wanted: Mapping[str, Any]) -> Iterator[Form]:
    _, after = _sizes(meter.subject, node)
    shape = [size if isinstance(size, int) else -1 for size in after or ()]
    if shape and shape.count(-1) < 2:
        yield f"a Reshape to {shape} in front of it", [_before(node, "Reshape", np.array(shape))], {}


@_rewrites("Gemm")
def scaled_first(meter: Meter, node: Node, wanted: Mapping[str, Any]) -> Iterator[Form]:
    values = effective_attributes(node, meter.subject.document.opsets)
    edits = [_before(node, "Mul", values["alpha"])] if "alpha" in wanted else []
    if "beta" in wanted and any(node.inputs[2:]):
        edits.append(Edit("insert_before", ("Mul", node.name, 2, values["beta"])))
    if edits:
        yield "a Mul in front of it for each factor", edits, {}
