"""The operators whose meaning, and not just whose signature, differs between opsets."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inspector._core.errors import InspectorError
from inspector._edit.patch import Patch
from inspector._graph.graph import Graph, Node
from inspector._graph.schema import attribute_specs


@dataclass
class Conversion:
    """One node on its way to another opset. Adapters change `inputs`, `outputs` and `values`, or add nodes."""

    patch: Patch
    graph: Graph
    node: Node
    op: str
    old: int
    new: int
    values: dict[str, Any] = field(default_factory=dict)  # attributes and named inputs; None clears
    moved: dict[str, Any] = field(default_factory=dict)  # inputs that were attributes
    before: list[tuple[Node, dict[str, Any]]] = field(default_factory=list)
    after: list[tuple[Node, dict[str, Any]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.inputs, self.outputs = list(self.node.inputs), list(self.node.outputs)

    def refusal(self, reason: str) -> InspectorError:
        return InspectorError(
            f"{self.node} cannot go from opset {self.old} to {self.new}: {reason}. "
            "Choose an opset nearer to the model's, or replace the node first."
        )

    def rises_to(self, version: int) -> bool:
        return self.old < version <= self.new

    def falls_below(self, version: int) -> bool:
        return self.new < version <= self.old

    def attribute(self, name: str) -> Any:
        """Its value in the old node, or its default there."""
        if any(each.name == name and each.ref_attr_name for each in self.node.proto.attribute):
            raise self.refusal(f"its {name} is set by the function's caller")
        spec = attribute_specs(self.node.op, "", self.old).get(name)
        return self.node.attributes.get(name, spec.default if spec else None)

    def rank(self, position: int = 0) -> int:
        shape = self.patch.type(self.graph, self.node.inputs[position]).shape
        if shape is None:
            raise self.refusal(f"the rank of {self.node.inputs[position]!r} is not known")
        return len(shape)

    def constant(self, position: int) -> np.ndarray | None:
        """The value of an old input. None where it is left out."""
        name = self.node.inputs[position] if position < len(self.node.inputs) else ""
        value = self.patch.constant(self.graph, name) if name else None
        if name and value is None and not self.patch.function_of(self.graph):
            value = self.patch.model._shapes.constant(name)
        if name and value is None:
            raise self.refusal(f"its input {name!r} would have to be a constant")
        return value

    def move_to_input(self, attribute: str, name: str) -> None:
        value = self.attribute(attribute)
        self.values[attribute] = None
        self.moved[name] = value

    def move_to_attribute(self, position: int, name: str) -> None:
        if (value := self.constant(position)) is not None:
            is_list = attribute_specs(self.op, "", self.new)[name].kind.endswith("s")
            if value.size:
                self.values[name] = tuple(value.reshape(-1).tolist()) if is_list else value.reshape(-1).tolist()[0]
            self.inputs[position] = ""

    def prepend(self, op: str, position: int, **values: Any) -> None:
        node = self.patch.make(op, [self.inputs[position]], f"{self.inputs[position]}_{op}", self.node)
        self.before.append((node, values))
        self.inputs[position] = node.outputs[0]

    def follow(self, op: str, *inputs: str, **values: Any) -> None:
        result, self.outputs[0] = self.outputs[0], self.patch.fresh_tensor(f"{self.outputs[0]}_before_{op}")
        self.after.insert(0, (self.patch.make(op, [self.outputs[0], *inputs], [result], self.node), values))


Adapter = Callable[[Conversion], None]
ADAPTERS: dict[str, list[Adapter]] = defaultdict(list)


def _adapts(ops: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        for op in ops.split():
            ADAPTERS[op].append(adapter)
        return adapter

    return register


@_adapts("Softmax LogSoftmax Hardmax")
def _softmax_axes(c: Conversion) -> None:
    """Before 13 it works on all axes from `axis` on, taken as one."""
    if not (c.rises_to(13) or c.falls_below(13)):
        return
    axis = c.values["axis"] = c.attribute("axis")
    shape = c.patch.type(c.graph, c.inputs[0]).shape
    if axis == -1 or (shape and all(dim == 1 for dim in shape[axis % len(shape) + 1 :])):
        return
    c.values["axis"] = -1
    if c.rises_to(13):
        sizes = c.patch.make("Shape", c.inputs, f"{c.inputs[0]}_shape", c.node)
        c.before.append((sizes, {}))
        c.prepend("Flatten", 0, axis=axis)
        c.follow("Reshape", sizes.outputs[0])
    else:
        perm = list(range(c.rank()))
        perm[axis], perm[-1] = perm[-1], perm[axis]
        c.prepend("Transpose", 0, perm=perm)
        c.follow("Transpose", perm=perm)


@_adapts("Upsample Resize")
def _resize_rounding(c: Conversion) -> None:
    """Before 11 coordinates are asymmetric, and the nearest is found by floor, or by ceil where it shrinks."""
    is_old = c.node.op == "Upsample" or c.old < 11
    if c.node.op == "Upsample" and c.old < 7:
        raise c.refusal("the first Upsample was experimental")
    if is_old and c.new >= 11:
        c.inputs = [c.inputs[0], "", *c.inputs[1:2]]
        c.values["coordinate_transformation_mode"] = "asymmetric"
        if c.attribute("mode") == "nearest":
            c.values["nearest_mode"] = "floor" if c.node.op == "Upsample" else _old_rounding(c, c.constant(1))
    elif c.new < 11 and not is_old:
        scales = _whole_scales(c)
        is_alike = c.attribute("mode") != "nearest" or c.attribute("nearest_mode") == _old_rounding(c, scales)
        if c.attribute("coordinate_transformation_mode") != "asymmetric" or not is_alike:
            raise c.refusal("it knows only asymmetric coordinates there, rounded by floor")
        c.inputs = c.inputs[:1]
        c.values |= {"coordinate_transformation_mode": None, "nearest_mode": None, "axes": None, "scales": scales}
    elif c.falls_below(18) and c.attribute("axes"):
        c.inputs = c.inputs[:1]
        c.values |= {"axes": None, "scales": _whole_scales(c)}
    if (c.node.op, c.op) == ("Resize", "Upsample"):
        factors: Any = c.constant(1) if is_old else c.values["scales"]
        if factors.min() < 1:
            raise c.refusal("Upsample cannot shrink")
    if c.new in (11, 12):  # roi and scales cannot be left out there
        c.inputs += [""] * (3 - len(c.inputs))
        has_scales = c.inputs[2] or "scales" in c.values or "scales" in c.node.attributes
        c.values |= ({} if c.inputs[1] else {"roi": ()}) | ({} if has_scales else {"scales": ()})


def _old_rounding(c: Conversion, scales: Any) -> str:
    if scales.min() < 1 < scales.max():
        raise c.refusal("it enlarges one axis and shrinks another, which the two opsets round differently")
    return "ceil" if scales.min() < 1 else "floor"


def _whole_scales(c: Conversion) -> np.ndarray:
    """One scale for every axis."""
    given = c.constant(2)
    if given is None or not given.size or c.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise c.refusal("it would have to be given by scales alone")
    scales = np.ones(c.rank() if c.attribute("axes") else given.size, np.float32)
    scales[list(c.attribute("axes") or range(given.size))] = given
    return scales


@_adapts("Pad")
def _pad_value(c: Conversion) -> None:
    if c.rises_to(11) and c.attribute("value"):
        c.move_to_input("value", "constant_value")
    if c.falls_below(11):
        c.move_to_attribute(2, "value")
    if c.falls_below(18) and (axes := c.constant(3)) is not None and (given := c.constant(1)) is not None:
        pads = np.zeros((2, c.rank()), np.int64)
        pads[:, axes] = given.reshape(2, -1)
        c.inputs[1], c.inputs[3], c.values["pads"] = "", "", pads.reshape(-1)


@_adapts("Slice")
def _unit_steps(c: Conversion) -> None:
    if c.falls_below(10) and (steps := c.constant(4)) is not None and (steps == 1).all():
        c.inputs[4] = ""


@_adapts("Split")
def _equal_parts(c: Conversion) -> None:
    if c.rises_to(18) and not any(c.inputs[1:]) and not c.attribute("split"):
        c.values["num_outputs"] = len(c.outputs)
    if c.falls_below(18) and (count := c.attribute("num_outputs")):
        shape = c.patch.type(c.graph, c.inputs[0]).shape
        size = shape[c.attribute("axis")] if shape else None
        if not isinstance(size, int):
            raise c.refusal("the size of its axis is not known, and parts must be equal there")
        most = -(-size // count)
        c.values |= {"num_outputs": None, "split": (*[most] * (count - 1), size - most * (count - 1))}


@_adapts("Reshape")
def _literal_zero(c: Conversion) -> None:
    if c.falls_below(14) and c.attribute("allowzero"):
        target = c.patch.constant(c.graph, c.inputs[1])
        if target is None or target.all():  # it matters for empty tensors only
            c.values["allowzero"] = None


@_adapts(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
def _reduction_with_axes(c: Conversion) -> None:
    if c.falls_below(13 if c.op == "ReduceSum" else 18) and (axes := c.constant(1)) is not None and axes.size:
        c.values["noop_with_empty_axes"] = None


@_adapts("Shape")
def _part_of_a_shape(c: Conversion) -> None:
    if c.falls_below(15) and (c.attribute("start") or c.attribute("end") is not None):
        c.values |= {"start": None, "end": None}
        end = c.attribute("end")
        c.follow("Slice", starts=(c.attribute("start"),), ends=(2**31 if end is None else end,))


@_adapts("Constant")
def _constant_as_tensor(c: Conversion) -> None:
    if c.falls_below(12) and "value" not in c.node.attributes:
        c.values |= dict.fromkeys(c.node.attributes) | {"value": c.patch.constant(c.graph, c.outputs[0])}


@_adapts("Dropout")
def _inference_only(c: Conversion) -> None:
    if c.falls_below(12):
        c.values["seed"] = None
        if (training := c.constant(2)) is not None and not training:
            c.inputs[2] = ""


@_adapts("Dropout")
def _mask_type(c: Conversion) -> None:
    if any(c.rises_to(at) or c.falls_below(at) for at in (10, 12)) and any(c.outputs[1:]):
        if c.outputs[1] in c.graph.consumers or c.outputs[1] in c.graph.output_names:
            raise c.refusal("its mask is in use, and has another type or meaning there")
        c.outputs = c.outputs[:1]


@_adapts("Mod")
def _float_remainder(c: Conversion) -> None:
    if c.falls_below(28) and not c.attribute("fmod") and "float" in (c.patch.type(c.graph, c.inputs[0]).dtype or ""):
        raise c.refusal("floats need fmod=1 there, which gives another sign")


@_adapts("Gemm")
def _required_bias(c: Conversion) -> None:
    if c.rises_to(7):
        c.values["broadcast"] = None
    if c.falls_below(11) and not any(c.inputs[2:]):
        c.values["C"] = (0,)


@_adapts("Add And Div Equal Greater Less Mul Or Pow Sub Xor PRelu")
def _old_broadcasting(c: Conversion) -> None:
    """Before 7, the second operand lines up with the first at `axis`, and PRelu's slope with the channels."""
    if not c.rises_to(7):
        return
    is_slope = c.op == "PRelu" and c.rank(1) == 1
    axis = 1 if is_slope else c.attribute("axis") if c.attribute("broadcast") else None
    c.values |= {name: None for name in ("axis", "broadcast") if name in c.node.attributes}
    if axis is not None and (missing := c.rank() - c.rank(1) - axis % c.rank()) > 0:
        c.prepend("Unsqueeze", 1, axes=tuple(range(c.rank(1), c.rank(1) + missing)))


@_adapts("GridSample")
def _grid_sample_names(c: Conversion) -> None:
    if c.rises_to(20) or c.falls_below(20):
        mode = c.attribute("mode").removeprefix("bi")
        c.values["mode"] = f"bi{mode}" if c.new < 20 and mode != "nearest" else mode
    if c.falls_below(20) and c.rank() != 4:
        raise c.refusal("it takes only images there")


@_adapts("RoiAlign")
def _roi_coordinates(c: Conversion) -> None:
    if c.rises_to(16):
        c.values["coordinate_transformation_mode"] = "output_half_pixel"
    elif c.falls_below(16):
        if c.attribute("coordinate_transformation_mode") != "output_half_pixel":
            raise c.refusal("it knows only output_half_pixel coordinates there")
        c.values["coordinate_transformation_mode"] = None


@_adapts("DFT")
def _transformed_axis(c: Conversion) -> None:
    if c.rises_to(20):
        c.move_to_input("axis", "axis")
    elif c.falls_below(20) and c.constant(2) is None:
        c.values["axis"] = c.rank() - 2


@_adapts("GroupNormalization")
def _scale_per_channel(c: Conversion) -> None:
    """Before 21, scale and bias have one entry for each group."""
    if c.rises_to(21):
        channels = (c.patch.type(c.graph, c.inputs[0]).shape or (None, None))[1]
        if not isinstance(channels, int):
            raise c.refusal("the number of channels is not known")
        for position, name in ((1, "scale"), (2, "bias")):
            c.values[name] = np.repeat(np.asarray(c.constant(position)), channels // c.attribute("num_groups"))


@_adapts("Scan")
def _batched_scan(c: Conversion) -> None:
    if c.rises_to(9) or c.falls_below(9):
        raise c.refusal("the first Scan has a batch axis that later ones lack")
