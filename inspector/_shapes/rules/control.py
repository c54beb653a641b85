"""If, Loop, Scan and SequenceMap. A body's declared types are not trusted: its inputs get those of the caller."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from inspector._shapes.call import Call, Mismatch, Output, checked_axis, equal, infers
from inspector._shapes.rules.sequences import element_of
from inspector._shapes.sizes import Size, is_unknown, maximum
from inspector._shapes.values import UNKNOWN, Value, common, holding, tensor

_MAX_PASSES = 6


def _run(call: Call, body: str, inputs: Sequence[Value], outputs: int, *, reached: bool = True) -> list[Value]:
    graph = call.node.bodies[body]
    if (len(graph.fed), len(graph.outputs)) != (len(inputs), outputs):
        found = f"{len(graph.fed)} and {len(graph.outputs)}"
        raise Mismatch(f"wants its {body} to have {len(inputs)} inputs and {outputs} outputs, but it has {found}")
    assert call.bodies
    return call.bodies.run(body, inputs, reached=reached)


@infers("If")
def if_(call: Call) -> list[Output]:
    condition, count = call.scalar(0), len(call.node.outputs)
    then = _run(call, "then_branch", (), count, reached=condition is not False)
    otherwise = _run(call, "else_branch", (), count, reached=condition is not True)
    if isinstance(condition, bool):
        return [*(then if condition else otherwise)]
    for position, (a, b) in enumerate(zip(then, otherwise)):
        if a.elem and b.elem and a.elem != b.elem:
            raise Mismatch(
                f"gets output {position} as {a.type.dtype} from one branch and {b.type.dtype} from the other"
            )
    return list(map(common, then, otherwise))


def _steady(
    call: Call, before: list[Value], state: list[Value], after: list[Value], outputs: int, *, reached: bool = True
) -> tuple[list[Value], list[Value]]:
    """What holds of the carried values in every iteration, and the body's other outputs."""
    for attempt in range(_MAX_PASSES + 1):
        if attempt == _MAX_PASSES:
            state = [UNKNOWN] * len(state)
        results = _run(call, "body", [*before, *state, *after], outputs, reached=reached)
        widened = list(map(common, state, results))
        if all(old.same(new) for old, new in zip(state, widened)):
            break
        state = widened
    return state, results[len(state) :]


def _stacked(value: Value, count: Size | None, axis: int = 0) -> Value:
    if value.shape is None or count == 0:  # with no iteration, runtimes make up the other sizes
        return tensor(value.elem, None)
    axis = checked_axis(axis, len(value.shape) + 1)
    return tensor(value.elem, (*value.shape[:axis], count, *value.shape[axis:]))


@infers("Loop")
def loop(call: Call) -> list[Output]:
    condition = call[1] if call.has(1) else Value(TensorProto.BOOL, (), np.array(True))
    trips, outputs = call.scalar(0), len(call.node.outputs) + 1
    # Runtimes pass the counter as a scalar or as one entry, as the body declares it.
    body_inputs = call.node.bodies["body"].fed
    is_vector = bool(body_inputs) and len(body_inputs[0].type.tensor_type.shape.dim) == 1
    counter = tensor(TensorProto.INT64, (1,) if is_vector else ())
    reached = trips != 0 and call.scalar(1) is not False
    (condition, *state), scanned = _steady(call, [counter], [condition, *call.inputs[2:]], [], outputs, reached=reached)
    never_breaks = condition.constant is not None and condition.constant.all()
    count = maximum(trips, 0) if never_breaks and isinstance(trips, Size) else None
    return [*state, *(_stacked(value, count) for value in scanned)]


@infers("Scan")
def scan(call: Call) -> list[Output]:
    batched = call.version < 9  # then lengths come first, and every value has a batch axis
    values = list(call.inputs[1:] if batched else call.inputs)
    count = call.attribute("num_scan_inputs")
    if not 0 < count <= len(values):
        raise Mismatch(f"has num_scan_inputs={count}, but {len(values)} inputs")
    if batched:
        batch = next((value.shape[0] for value in values if value.shape), None)
        values = [tensor(value.elem, value.shape and value.shape[1:]) for value in values]
    steps: Size | None = None
    slices = []
    for value, axis in zip(values[-count:], call.attribute("scan_input_axes") or [0] * count):
        shape = value.shape
        if shape is not None:
            axis = checked_axis(axis, len(shape), "scan axis")
            size = shape[axis]
            steps = size if steps is None or size is None else equal(steps, size, "the lengths of the scanned inputs")
            shape = (*shape[:axis], *shape[axis + 1 :])
        slices.append(tensor(value.elem, shape))
    state, scanned = _steady(call, [], values[:-count], slices, len(call.node.outputs))
    axes = call.attribute("scan_output_axes") or [0] * len(scanned)
    results = [*state, *(_stacked(value, steps, axis) for value, axis in zip(scanned, axes))]
    return [_stacked(value, batch) if batched else value for value in results]


@infers("SequenceMap")
def sequence_map(call: Call) -> list[Output]:
    items = [element_of(value) if value.container == "sequence" else value for value in call.inputs]
    results = _run(call, "body", items, len(call.node.outputs))
    # An unknown size may be another for each item.
    shapes = [value.shape and tuple(None if is_unknown(size) else size for size in value.shape) for value in results]
    return [holding("sequence", replace(value, shape=shape, data=None)) for value, shape in zip(results, shapes)]
