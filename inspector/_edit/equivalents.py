"""Other ways to compute a node, for a runtime that ignores or mishandles some of its attributes.

Each form keeps the node, with plainer values, and puts the difference in front of it. So a form and a fix that only
sets those values can be applied in either order. A form is a proposal: whoever offers it must first measure it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from inspector._core.edits import Edit
from inspector._graph.graph import Node
from inspector._graph.schema import attribute_specs, effective_attributes
from inspector._graph.types import numpy_dtype
from inspector._model.model import Model
from inspector._runtime.execute import execute
from inspector._runtime.options import Runtime
from inspector._shapes.values import UNKNOWN, Value

_LONGEST_AXIS = 4096  # a matrix that resamples an axis grows with its square
# The attributes that the forms can do without.
_DISPENSABLE = {
    "AveragePool": ("ceil_mode", "count_include_pad"),
    "Flatten": ("axis",),
    "Gemm": ("alpha", "beta"),
    "MaxPool": ("ceil_mode",),
    "Resize": ("antialias", "coordinate_transformation_mode", "exclude_outside", "mode", "nearest_mode"),
}


@dataclass(frozen=True)
class _Site:
    """A node, and the values that it is to be left with."""

    model: Model
    node: Node
    wanted: Mapping[str, Any]
    runtime: Runtime | None

    def value(self, tensor: str) -> Value:
        return self.model._shapes.values.get(tensor, UNKNOWN)

    @property
    def shapes(self) -> tuple[Any, Any]:
        """Of the first input and of the first output."""
        return self.value(self.node.inputs[0]).shape, self.value(self.node.outputs[0]).shape


Form = tuple[str, list[Edit], dict[str, Any]]  # its description, its edits, and further values for the node
Forms = Callable[[_Site, Node], Iterator[Form]]
_FORMS: dict[str, list[Forms]] = {}


def equivalents(
    model: Model, node: Node, *, wanted: Mapping[str, Any] | None = None, runtime: Runtime | None = None
) -> Iterator[tuple[str, tuple[Edit, ...]]]:
    """Each form in words, with its edits. The node is left with the `wanted` values, or with ONNX's defaults."""
    if wanted is None:
        specs = attribute_specs(node.op, node.domain, model._document.opsets.get(node.domain))
        names = (name for name in _DISPENSABLE.get(node.operator, ()) if name in specs and name in node.attributes)
        wanted = {name: None for name in names if node.attributes[name] != specs[name].default}
    for forms in _FORMS.get(node.operator, ()):
        for description, edits, values in forms(_Site(model, node, wanted, runtime), node):
            yield description, (*edits, Edit("set_attributes", (node.name,), {**wanted, **values}))


def resize_scales(node: Node, value_of: Callable[[str], Value]) -> list[float] | None:
    """The scales of a Resize or Upsample, if it has any and they are constant."""
    if "scales" in node.attributes:
        return list(node.attributes["scales"])
    scales = value_of(node.inputs[:3][-1]).constant if len(node.inputs) > 1 else None
    return scales.ravel().tolist() if scales is not None and scales.size else None


def _rewrites(*ops: str) -> Callable[[Forms], Forms]:
    def register(forms: Forms) -> Forms:
        for op in ops:
            _FORMS.setdefault(op, []).append(forms)
        return forms

    return register


def _before(node: Node, op: str, *constants: Any, **attributes: Any) -> Edit:
    return Edit("insert_before", (op, node.name, 0, *constants), attributes)


def _unscaled(site: _Site, node: Node) -> dict[str, Any]:
    """The values that make the Resize keep its input's size. Sizes are those of the output, so they can stay."""
    scales = resize_scales(node, site.value)
    return {"scales": [1.0] * len(scales)} if scales else {}


def _scale_by_axis(site: _Site, node: Node) -> dict[int, float]:
    scales, rank = resize_scales(node, site.value) or [], len(site.shapes[0] or ())
    return {axis % rank: scale for axis, scale in zip(node.attributes.get("axes") or range(rank), scales) if rank}


@_rewrites("Resize")
def sizes_for_scales(site: _Site, node: Node) -> Iterator[Form]:
    _, after = site.shapes
    is_static = after and all(isinstance(size, int) for size in after)
    if is_static and not site.wanted and node.attributes.get("mode") == "linear" and "axes" not in node.attributes:
        yield f"with the sizes {after} in place of scales", [], {"scales": None, "sizes": list(after)}


@_rewrites("Resize", "Upsample")
def every_nth(site: _Site, node: Node) -> Iterator[Form]:
    """This one holds at every input size."""
    steps = {axis: 1 / scale for axis, scale in _scale_by_axis(site, node).items() if scale != 1}
    if (
        steps
        and node.attributes.get("mode", "nearest") == "nearest"
        and all(s in (2, 4, 8, 16) for s in steps.values())
    ):
        strides = np.array(list(steps.values()), np.int64)
        edit = _before(node, "Slice", 0 * strides, 1 - strides, np.array(list(steps)), strides)
        yield "a Slice with steps in front, so that the node no longer changes its input", [edit], _unscaled(site, node)


def _resampling_matrix(site: _Site, node: Node, axis: int, old: int, new: int) -> np.ndarray | None:
    """What the node does along one axis, found by running it on the rows of an identity matrix."""
    scale = _scale_by_axis(site, node).get(axis)
    attributes = {name: value for name, value in node.attributes.items() if name not in ("axes", "scales")}
    values = {"rows": np.eye(old, dtype=np.float32), "scales": np.array([1, scale or 1], np.float32)}
    values |= {"sizes": np.array([old, new]), "empty": np.zeros(0, np.float32)}
    unused = "" if site.model._document.opsets.get("", 0) >= 13 else "empty"
    inputs = ["rows", unused, "scales"] if scale else ["rows", unused, unused, "sizes"]
    if len(node.inputs) < 3:
        inputs = ["rows", "scales"][: len(node.inputs)]
        attributes |= {"scales": [1.0, scale]} if len(node.inputs) == 1 else {}
    probe = Node.make(node.op, inputs, ["matrix"], "probe", attributes)
    matrix = execute(site.model._document, values, nodes=[probe], runtime=site.runtime).values.get("matrix")
    return matrix if matrix is not None and matrix.shape == (old, new) else None


@_rewrites("Resize", "Upsample")
def axis_by_axis(site: _Site, node: Node) -> Iterator[Form]:
    before, after = site.shapes
    dtype = numpy_dtype(site.value(node.inputs[0]).elem)
    if not before or not after or dtype is None:
        return
    edits = []
    for axis, (old, new) in enumerate(zip(before, after)):
        if old == new:
            continue
        if not (isinstance(old, int) and isinstance(new, int) and 0 < min(old, new) <= max(old, new) <= _LONGEST_AXIS):
            return
        matrix = _resampling_matrix(site, node, axis, old, new)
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
        description = f"a {way} for each axis in front, so that the node no longer changes its input"
        yield description, edits, _unscaled(site, node)


@_rewrites("AveragePool")
def padded_first(site: _Site, node: Node) -> Iterator[Form]:
    pads = node.attributes.get("pads")
    if pads and "count_include_pad" in site.wanted:
        half = len(pads) // 2
        edit = _before(node, "Pad", pads=[0, 0, *pads[:half], 0, 0, *pads[half:]])
        yield "a Pad with zeros in front of it", [edit], {"pads": [0] * len(pads)}


@_rewrites("AveragePool", "MaxPool")
def padded_at_the_end(site: _Site, node: Node) -> Iterator[Form]:
    """Rounding the number of windows up is the same as padding the end until the last one fits."""
    before, after = site.shapes
    if "ceil_mode" in site.wanted and before and after and all(isinstance(size, int) for size in before[2:]):
        count = len(before) - 2
        pads = list(node.attributes.get("pads") or [0] * 2 * count)
        strides = node.attributes.get("strides") or [1] * count
        for axis, (kernel, stride) in enumerate(zip(node.attributes["kernel_shape"], strides)):
            needed = (after[axis + 2] - 1) * stride + kernel - before[axis + 2] - pads[axis]
            pads[count + axis] = max(pads[count + axis], needed)
        yield f"with pads={pads} in place of ceil_mode", [], {"pads": pads}


@_rewrites("Flatten")
def reshaped_first(site: _Site, node: Node) -> Iterator[Form]:
    _, after = site.shapes
    shape = [size if isinstance(size, int) else -1 for size in after or ()]
    if shape and shape.count(-1) < 2:
        yield f"a Reshape to {shape} in front of it", [_before(node, "Reshape", np.array(shape))], {}


@_rewrites("Gemm")
def scaled_first(site: _Site, node: Node) -> Iterator[Form]:
    values = effective_attributes(node, site.model._document.opsets)
    edits = [_before(node, "Mul", values["alpha"])] if "alpha" in site.wanted else []
    if "beta" in site.wanted and any(node.inputs[2:]):
        edits.append(Edit("insert_before", ("Mul", node.name, 2, values["beta"])))
    if edits:
        yield "a Mul in front of it for each factor", edits, {}
