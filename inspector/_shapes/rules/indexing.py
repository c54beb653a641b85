"""Operators that select or place elements by position."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from inspector._shapes.call import (
    Call,
    Mismatch,
    Output,
    Undetermined,
    checked_axes,
    checked_axis,
    differ,
    equal,
    folds,
    infers,
    text,
    with_size,
)
from inspector._shapes.sizes import Size, at_most, ceil_divide, lowest, maximum, minimum, product, unknown_size

_TO_THE_END = 2**31 - 1  # exporters write this, or the largest int64, for an open end


def _position(index: Size | None, size: Size) -> Size | None:
    """An index counted from the start. It is not yet clamped."""
    if index is None:
        return None
    if isinstance(index, int) and not isinstance(size, int) and abs(index) >= _TO_THE_END:
        return size if index > 0 else -1
    return index if lowest(index) >= 0 else index + size if at_most(index, -1) else None


def _span(size: Size, start: Size | None, end: Size | None, step: Size | None) -> tuple[Size, Size] | None:
    """The first position that a slice takes, and how many."""
    first, last = _position(start, size), _position(end, size)
    if first is None or last is None or not isinstance(step, int):
        return None
    if step > 0:
        if last == size and start is not None and first != start and first != -1 and step == 1:
            return maximum(first, 0), minimum(-start, size)  # the plainer form of x[-n:]
        first, last = maximum(first, 0), minimum(last, size)
        return first, maximum(ceil_divide(last - first, step), 0)
    if end in (_TO_THE_END, 2**63 - 1):
        return None  # going backwards, onnx takes this for an empty slice and onnxruntime for a whole one
    first, last = minimum(maximum(first, 0), size - 1), maximum(last, -1)
    return first, maximum(ceil_divide(first - last, -step), 0)


def _sliced_axes(call: Call) -> Iterator[tuple[int, Any, tuple[Size, Size] | None]]:
    shape = call.shape(0)
    starts, ends = call.listed(1, "starts") or [], call.listed(2, "ends") or []
    axes = call.numbers(3, "axes") or range(len(starts))
    steps = call.listed(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        counts = f"{len(starts)}, {len(ends)}, {len(axes)} and {len(steps)}"
        raise Mismatch(f"wants as many starts, ends, axes and steps, but has {counts}")
    if 0 in steps:
        raise Mismatch("has a step of 0")
    for axis, start, end, step in zip(checked_axes(axes, len(shape)), starts, ends, steps):
        yield axis, step, _span(shape[axis], start, end, step)


@infers("Slice DynamicSlice")
def slice_(call: Call) -> Output:
    shape: list[Size | None] = list(call.shape(0))
    try:
        for axis, _, span in _sliced_axes(call):
            shape[axis] = span and span[1]
    except Undetermined:
        return (None,) * len(shape)
    return tuple(shape)


@folds("Slice")
def sliced(call: Call, shape: Any) -> Any:
    data = call.entries(0)
    for axis, step, span in _sliced_axes(call):
        if span is None or not isinstance(span[0], int):
            raise Undetermined
        data = data.take(np.array([span[0] + step * index for index in range(shape[axis])], int), axis)
    return data


def _check_indices(call: Call, axis: int) -> None:
    size, indices = call.shape(0)[axis], call[1].constant
    if isinstance(size, int) and indices is not None and indices.size:
        for index in (int(indices.min()), int(indices.max())):
            if not -size <= index < size:
                raise Mismatch(f"takes index {index} of axis {axis}, which is only {size} long")


@infers("Gather")
def gather(call: Call) -> Output:
    shape = call.shape(0)
    axis = call.axis(len(shape), 0)
    _check_indices(call, axis)
    return (*shape[:axis], *call.shape(1), *shape[axis + 1 :])


@folds("Gather")
def gathered(call: Call, shape: Any) -> Any:
    if (indices := call[1].constant) is None:
        raise Undetermined
    return call.entries(0).take(indices.ravel(), call.attribute("axis", 0))


@infers("GatherElements")
def gather_elements(call: Call) -> Output:
    if (shape := call.known(0)) is None:
        return call[1].shape
    _check_indices(call, call.axis(len(shape), 0))
    return call.shape(1, len(shape))


@infers("GatherND")
def gather_nd(call: Call) -> Output:
    batch = call.attribute("batch_dims", 0)
    if batch < 0:
        raise Mismatch(f"has batch_dims={batch}, which may not be negative")
    shape, indices = call.shape(0, least=batch + 1), call.shape(1, least=batch + 1)
    depth = indices[-1]
    if not isinstance(depth, int):
        raise Undetermined
    if batch + depth > len(shape):
        raise Mismatch(f"has indices into {depth} axes after {batch} batch axes, but data of rank {len(shape)}")
    return (*indices[:-1], *shape[batch + depth :])


@infers("Scatter ScatterElements")
def scatter_elements(call: Call) -> Output:
    shape = call.shape(0)
    _check_indices(call, call.axis(len(shape), 0))
    for indices, updates in zip(call.shape(1, len(shape)), call.shape(2, len(shape))):
        equal(indices, updates, "the sizes of indices and updates")
    return shape


@infers("ScatterND")
def scatter_nd(call: Call) -> Output:
    shape, indices, updates = call.shape(0), call.known(1), call.known(2)
    if indices and updates is not None and isinstance(indices[-1], int):
        wanted = (*indices[:-1], *shape[call.attribute("batch_dims", 0) + indices[-1] :])
        if len(wanted) != len(updates) or any(map(differ, wanted, updates)):
            raise Mismatch(f"wants updates of shape {text(wanted)}, but they are {text(updates)}")
    return shape


@infers("Compress")
def compress(call: Call) -> Output:
    if "axis" not in call.node.attributes:
        return (None,)
    shape = call.shape(0)
    return with_size(shape, call.axis(len(shape)), None)


@infers("NonZero")
def non_zero(call: Call) -> Output:
    shape, data = call.known(0), call[0].constant
    return (len(shape) if shape else None, None if data is None else int(np.count_nonzero(data)))


@folds("NonZero")
def non_zero_positions(call: Call, shape: Any) -> Any:
    return np.array(np.nonzero(call.entries(0)))


@infers("NonMaxSuppression")
def non_max_suppression(call: Call) -> Output:
    return (None, 3)


@infers("TopK")
def top_k(call: Call) -> list[Output]:
    shape = call.shape(0)
    axis, count = call.axis(len(shape), -1), call.attribute("k", call.scalar(1))
    if isinstance(count, int) and (count < 0 or (isinstance(size := shape[axis], int) and count > size)):
        raise Mismatch(f"takes k={count} from axis {axis}, which is {shape[axis]} long")
    return [with_size(shape, axis, unknown_size() if count is None else count)] * 2


@infers("Unique")
def unique(call: Call) -> list[Output]:
    count, shape = unknown_size(), call.known(0)
    if "axis" not in call.node.attributes:
        return [(count,), (count,), (None if shape is None else product(shape),), (count,)]
    shape = call.shape(0)
    axis = call.axis(len(shape))
    return [with_size(shape, axis, count), (count,), (shape[axis],), (count,)]


@infers("OneHot")
def one_hot(call: Call) -> Output:
    shape, depth = call.shape(0), call.scalar(1)
    axis = checked_axis(call.attribute("axis", -1), len(shape) + 1)
    depth = int(depth) if isinstance(depth, float) else depth
    return (*shape[:axis], depth if isinstance(depth, Size) else None, *shape[axis:])
