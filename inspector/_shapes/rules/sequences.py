"""Sequences and optionals."""

from dataclasses import replace
from typing import Any

from onnx import TensorProto

from inspector._shapes.call import Call, Mismatch, Output, checked_axis, folds, infers, with_size
from inspector._shapes.rules.layout import joined, sizes_in
from inspector._shapes.values import MAX_ITEMS, UNKNOWN, Value, common, declared, holding, sequence, tensor


def element_of(container: Value) -> Value:
    return container.element or tensor(container.elem, None)


@infers("SequenceEmpty")
def empty(call: Call) -> Output:
    return sequence((), call.attribute("dtype", TensorProto.FLOAT))


@infers("SequenceConstruct")
def construct(call: Call) -> Output:
    return sequence(call.inputs)


@infers("SequenceInsert")
def insert(call: Call) -> Output:
    held, item = call[0], call[1]
    if held.container != "sequence":
        return holding("sequence", tensor(item.elem, None))
    result = holding("sequence", common(held.element, item) if held.element else item)
    if held.items is None or len(held.items) >= MAX_ITEMS:
        return result
    position = call.scalar(2) if call.has(2) else len(held.items)
    if not isinstance(position, int):
        return result
    return replace(result, items=(*held.items[:position], item, *held.items[position:]))


def _position(call: Call, default: int | None = None) -> int | None:
    items, position = call[0].items, call.scalar(1) if call.has(1) else default
    if items is None or not isinstance(position, int):
        return None
    if not -len(items) <= position < len(items):
        raise Mismatch(f"takes position {position} of a sequence of {len(items)}")
    return position % len(items)


@infers("SequenceAt")
def item_at(call: Call) -> Output:
    position, items = _position(call), call[0].items
    return element_of(call[0]) if position is None or items is None else items[position]


@infers("SequenceErase")
def erase(call: Call) -> Output:
    position, items = _position(call, -1), call[0].items
    if position is None or items is None:
        return holding("sequence", element_of(call[0]))
    return replace(call[0], items=(*items[:position], *items[position + 1 :]))


@infers("SequenceLength OptionalHasElement")
def scalar(call: Call) -> Output:
    return ()


@folds("SequenceLength")
def length(call: Call, shape: Any) -> Any:
    items = call[0].items
    return None if items is None else len(items)


@infers("SplitToSequence")
def split(call: Call) -> Output:
    elem, shape = call[0].elem, call.known(0)
    if shape is None:
        return holding("sequence", tensor(elem, None))
    axis = call.axis(len(shape), 0)
    total, step = shape[axis], call.scalar(1) if call.has(1) else 1

    def piece(size: Any) -> Value:
        kept = call.has(1) or call.attribute("keepdims", 1)
        return tensor(elem, with_size(shape, axis, size) if kept else (*shape[:axis], *shape[axis + 1 :]))

    if call.known(1) and call[1].data is not None:
        return sequence(map(piece, sizes_in(call, 1)))
    if not call.known(1) and isinstance(step, int) and isinstance(total, int) and 0 < total <= step * MAX_ITEMS:
        return sequence(piece(min(step, total - start)) for start in range(0, total, step))
    return holding("sequence", piece(1 if step == 1 else None))


@infers("ConcatFromSequence")
def concat(call: Call) -> Output:
    items, element = call[0].items, element_of(call[0])
    shape = element.shape
    if shape is not None and call.attribute("new_axis"):
        axis = checked_axis(call.attribute("axis"), len(shape) + 1)
        shape = (*shape[:axis], len(items) if items else None, *shape[axis:])
    elif items:
        return tensor(element.elem, joined(items, call))
    elif shape is not None:
        shape = with_size(shape, call.axis(len(shape)), None)
    return tensor(element.elem, shape)


@infers("Optional")
def optional(call: Call) -> Output:
    return holding("optional", call[0] if call.has(0) else declared(call.attribute("type")))


@infers("OptionalGetElement")
def unwrap(call: Call) -> Output:
    return (call[0].element or UNKNOWN) if call[0].container == "optional" else call[0]
