"""The operators whose meaning, and not just whose signature, differs between opsets."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from inspector._edit.opset_conversion import Conversion
from inspector._graph.binding import input_symbols
from inspector._graph.types import Shape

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
            raise c.refusal("it has only asymmetric coordinates at the new opset, rounded by floor")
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
            raise c.refusal("the size of its axis is not known, and parts must be equal at the new opset")
        most = -(-size // count)
        c.values |= {"num_outputs": None, "split": (*[most] * (count - 1), size - most * (count - 1))}


@_adapts("Reshape")
def _literal_zero(c: Conversion) -> None:
    """Before 14, a 0 in the target copies the input's size. That matters only where the tensor is empty."""
    if not (c.falls_below(14) and c.attribute("allowzero")):
        return
    c.values["allowzero"] = None
    source, result = (c.patch.type(c.graph, name).shape for name in (c.inputs[0], c.outputs[0]))
    target = c.patch.constant(c.graph, c.inputs[1])
    if (target is not None and target.all()) or (source is not None and all(isinstance(d, int) and d for d in source)):
        return
    if result is not None and all(result) and set(input_symbols(c.patch.document)).issuperset(_symbols(result)):
        return  # it is empty only if an input of the model is, which is not worth a dozen nodes
    if c.new < 11:
        raise c.refusal("its tensor may be empty, and a size of 0 cannot be asked for at the new opset")

    def then(op: str, *inputs: str, **values: Any) -> str:
        c.before.append((c.patch.make(op, inputs, f"{c.outputs[0]}_{op}", c.node), values))
        return c.before[-1][0].outputs[0]

    def constant(value: int) -> str:
        return c.patch.add_constant(c.graph, f"{c.node.name}_size", np.array([value], np.int64))

    # An empty tensor is padded until it has 1 in place of each 0, reshaped, and cut down again.
    sizes, zero = c.inputs[1], constant(0)
    is_zero = then("Cast", then("Equal", sizes, zero), to=TensorProto.INT64)
    filled = then("Add", sizes, is_zero)
    missing = then("Sub", then("ReduceProd", filled), then("ReduceProd", sizes))
    c.inputs = [then("Pad", then("Reshape", c.inputs[0], constant(-1)), then("Concat", zero, missing, axis=0)), filled]
    c.follow("Slice", then("Mul", sizes, zero), then("Mul", then("Sub", constant(1), is_zero), constant(2**62)))


def _symbols(shape: Shape) -> list[str]:
    return [word for dim in shape if isinstance(dim, str) for word in re.findall(r"[A-Za-z_]\w*", dim)]


@_adapts("QuantizeLinear DequantizeLinear")
def _one_scale(c: Conversion) -> None:
    if c.falls_below(13):
        if c.patch.type(c.graph, c.inputs[1]).size not in (1, None):
            raise c.refusal("it takes one scale for the whole tensor at the new opset, and no scale per channel")
        c.values["axis"] = None


@_adapts("Max Mean Min Sum")
def _equal_shapes(c: Conversion) -> None:
    if c.falls_below(8) and len({c.patch.type(c.graph, name).shape for name in c.inputs}) > 1:
        raise c.refusal("it does not broadcast at the new opset")


@_adapts("Identity If Loop")
def _containers(c: Conversion) -> None:
    first_opsets = {"sequence": 14 if c.op == "Identity" else 13, "optional": 16}
    own = [value for value in (*c.graph.inputs, *c.graph.outputs) if value.name in (*c.inputs, *c.outputs)]
    inner = [value for body in c.node.bodies.values() for value in (*body.inputs, *body.outputs)]
    kinds = {c.patch.type(c.graph, name).container for name in (*c.inputs, *c.outputs)}
    for kind in kinds.union((value.type.WhichOneof("value") or "").removesuffix("_type") for value in (*own, *inner)):
        if c.falls_below(first_opsets.get(kind, 0)):
            raise c.refusal(f"it takes no {kind} at the new opset")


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
            raise c.refusal("its mask is in use, and has another type or meaning at the new opset")
        c.outputs = c.outputs[:1]


@_adapts("Mod")
def _float_remainder(c: Conversion) -> None:
    if c.falls_below(28) and not c.attribute("fmod") and "float" in (c.patch.type(c.graph, c.inputs[0]).dtype or ""):
        raise c.refusal("floats need fmod=1 at the new opset, which gives another sign")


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
        raise c.refusal("it takes only images at the new opset")


@_adapts("RoiAlign")
def _roi_coordinates(c: Conversion) -> None:
    if c.rises_to(16):
        c.values["coordinate_transformation_mode"] = "output_half_pixel"
    elif c.falls_below(16):
        if c.attribute("coordinate_transformation_mode") != "output_half_pixel":
            raise c.refusal("it has only output_half_pixel coordinates at the new opset")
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
