"""Operators that move elements without changing them."""

from collections import Counter
from typing import Any

import numpy as np

from inspector._shapes.call import (
    Call,
    Mismatch,
    Output,
    Undetermined,
    broadcast,
    checked_axes,
    differ,
    equal,
    folds,
    infers,
    quotient,
    text,
    with_size,
)
from inspector._shapes.sizes import Size, at_most, ceil_divide, lowest, product, unknown_size
from inspector._shapes.values import Dims, PartialDims, Value


def sizes_in(call: Call, position: int, attribute: str = "") -> Dims:
    """An input that lists sizes."""
    sizes = tuple(unknown_size() if size is None else size for size in call.listed(position, attribute) or ())
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise Mismatch(f"wants sizes of 0 or more, but got {text(sizes)}")
    return sizes


@infers("Reshape")
def reshape(call: Call) -> Output:
    shape, target = call.known(0), call.listed(1, "shape") or []
    wanted = text(target)
    if target.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in target):
        raise Mismatch(f"has the target shape {wanted}, where only one entry may be negative, and only -1")
    for axis, size in enumerate(target):
        if size == 0 and not call.attribute("allowzero"):
            if shape is not None and axis >= len(shape):
                raise Mismatch(f"has the target shape {wanted}, whose 0 copies axis {axis}, which {text(shape)} lacks")
            target[axis] = None if shape is None else shape[axis]
        elif size is not None and lowest(size) < 0:
            target[axis] = None  # it is -1, or may be
    open_axes = [axis for axis, size in enumerate(target) if size is None]
    if shape is None or len(open_axes) > 1:
        return tuple(target)
    # Cancel equal symbolic axes first: what is left can often be compared as numbers.
    given = [size for size in target if size is not None]
    shared = Counter[Size](size for size in shape if not isinstance(size, int)) & Counter(given)
    have, want = (product((Counter(sizes) - shared).elements()) for sizes in (shape, given))
    if not open_axes and differ(have, want):
        counts = f"{_count(product(shape))} elements, into {wanted}, which is {_count(product(given))}"
        raise Mismatch(f"cannot turn {text(shape)}, which is {counts}")
    if open_axes and want != 0:
        if isinstance(have, int) and isinstance(want, int) and have % want:
            problem = f"{_count(product(shape))} elements are not a multiple of {_count(product(given))}"
            raise Mismatch(f"cannot turn {text(shape)} into {wanted}: {problem}")
        target[open_axes[0]] = have // want
    return tuple(target)


def _count(size: Size) -> str:
    return f"{size:,}" if isinstance(size, int) else str(size)


@infers("Flatten")
def flatten(call: Call) -> Output:
    shape, axis = call.known(0), call.attribute("axis", 1)
    if shape is None:
        return (1 if axis == 0 else None, None)
    if not -len(shape) <= axis <= len(shape):
        raise Mismatch(f"has axis {axis}, but a tensor of rank {len(shape)} is cut at {-len(shape)} to {len(shape)}")
    return (product(shape[:axis]), product(shape[axis:]))


@infers("Squeeze")
def squeeze(call: Call) -> Output:
    shape, axes = call.shape(0), call.numbers(1, "axes")
    if axes is None:
        if not all(isinstance(size, int) or lowest(size) > 1 for size in shape):
            raise Undetermined
        return tuple(size for size in shape if size != 1)
    if not axes and any(size == 1 or not isinstance(size, int) for size in shape):
        raise Undetermined  # with an empty list, onnxruntime drops every axis of size 1, and onnx none
    axes = checked_axes(axes, len(shape), may_repeat=True)
    for axis in axes:
        if differ(shape[axis], 1):
            raise Mismatch(f"can only remove axes of size 1, but axis {axis} is {shape[axis]}")
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


@infers("Unsqueeze")
def unsqueeze(call: Call) -> Output:
    shape, axes = list(call.shape(0)), call.numbers(1, "axes") or []
    for axis in sorted(checked_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return tuple(shape)


@folds("Flatten Reshape Squeeze Unsqueeze")
def same_contents(call: Call, shape: Any) -> Any:
    return call.entries(0)


@infers("Transpose")
def transpose(call: Call) -> Output:
    perm = call.attribute("perm")
    if perm is None:
        return call.shape(0)[::-1]
    if sorted(perm) != list(range(len(perm))):
        raise Mismatch(f"has perm={text(perm)}, which must hold each of 0 to {len(perm) - 1} once")
    shape = call.shape(0, len(perm))
    return tuple(shape[axis] for axis in perm)


@folds("Transpose")
def transposed(call: Call, shape: Any) -> Any:
    return call.entries(0).transpose(call.attribute("perm"))


def joined(values: tuple[Value, ...] | list[Value], call: Call) -> PartialDims | None:
    """The shape of the values, concatenated along the call's axis."""
    shapes: list[Any] = [value.shape for value in values if value.shape is not None]
    # Like PyTorch, onnxruntime lets an empty tensor have any other sizes.
    result = list(next((shape for shape in shapes if 0 not in shape), shapes[0])) if shapes else None
    if result is None:
        return None
    axis = call.axis(len(result), 1)
    for shape in shapes:
        if len(shape) != len(result):
            raise Mismatch(f"wants inputs of one rank, but got {text(result)} and {text(shape)}")
        for other, size in enumerate(shape):
            if other != axis and size != result[other] and 0 not in shape:
                result[other] = equal(result[other], size, f"the inputs' sizes along axis {other}")
    result[axis] = sum(shape[axis] for shape in shapes) if len(shapes) == len(values) else None
    return tuple(result)


@infers("Concat")
def concat(call: Call) -> Output:
    return joined(list(call.inputs), call)


@folds("Concat")
def concatenated(call: Call, shape: Any) -> Any:
    return np.concatenate([call.entries(position) for position in range(len(call.inputs))], call.attribute("axis", 1))


@infers("Split")
def split(call: Call) -> list[Output]:
    shape, count = call.shape(0), len(call.node.outputs)
    axis = call.axis(len(shape), 0)
    total = shape[axis]
    if call.attribute("num_outputs", count) != count:
        raise Mismatch(f"has num_outputs={call.attribute('num_outputs')}, but {count} outputs")
    try:
        parts = list(sizes_in(call, 1, "split"))
    except Undetermined:
        return [with_size(shape, axis, None)] * count
    if parts:
        if len(parts) != count or differ(sum(parts), total):
            raise Mismatch(f"cannot cut axis {axis}, of size {total}, into {count} outputs of sizes {text(parts)}")
    elif "num_outputs" in call.node.attributes:
        each = ceil_divide(total, count)
        parts = [*[each] * (count - 1), total - each * (count - 1)]
        if at_most(parts[-1], -1):
            raise Mismatch(f"cannot cut axis {axis}, of size {total}, into {count} parts")
    else:
        parts = [quotient(total, count, f"the size of axis {axis}")] * count
    data = call[0].data
    if data is not None and all(isinstance(part, int) for part in parts):
        pieces = np.split(data, np.array(parts[:-1], int).cumsum(), axis)
        return [Value(call[0].elem, piece.shape, piece) for piece in pieces]
    return [with_size(shape, axis, part) for part in parts]


@infers("Expand")
def expand(call: Call) -> Output:
    return broadcast(call.shape(0), sizes_in(call, 1))


@folds("Expand")
def expanded(call: Call, shape: Any) -> Any:
    return np.broadcast_to(call.entries(0), shape)


@infers("Tile")
def tile(call: Call) -> Output:
    if call.version < 6 or call[1].shape is None:
        return (None,) * len(call.shape(0))
    repeats = sizes_in(call, 1)
    return tuple(size * times for size, times in zip(call.shape(0, len(repeats)), repeats))


@folds("Tile")
def tiled(call: Call, shape: Any) -> Any:
    return np.tile(call.entries(0), call.numbers(1) or ())


@infers("Pad")
def pad(call: Call) -> Output:
    shape: list[Any] = list(call.shape(0))
    try:
        given = call.numbers(3)
        axes = range(len(shape)) if given is None else checked_axes(given, len(shape))
        pads = call.listed(1, "paddings" if call.version < 2 else "pads") or []
    except Undetermined:
        return (None,) * len(shape)
    if len(pads) != 2 * len(axes):
        raise Mismatch(f"wants {2 * len(axes)} pads, two for each of {len(axes)} axes, but has {len(pads)}")
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        size = shape[axis]
        shape[axis] = None if before is None or after is None else size + before + after
        if isinstance(shape[axis], int) and shape[axis] < 0:
            raise Mismatch(f"has pads {before} and {after} on axis {axis}, which is only {size} long")
    return tuple(shape)


@infers("CenterCropPad")
def center_crop_pad(call: Call) -> Output:
    shape = list(call.shape(0))
    axes, sizes = checked_axes(call.attribute("axes", range(len(shape))), len(shape)), sizes_in(call, 1)
    equal(len(axes), len(sizes), "the numbers of axes and of sizes")
    for axis, size in zip(axes, sizes):
        shape[axis] = size
    return tuple(shape)


@infers("DepthToSpace")
def depth_to_space(call: Call) -> Output:
    (batch, channels, height, width), block = call.shape(0, 4), call.attribute("blocksize")
    return (batch, quotient(channels, block * block, "the number of channels"), height * block, width * block)


@infers("SpaceToDepth")
def space_to_depth(call: Call) -> Output:
    (batch, channels, height, width), block = call.shape(0, 4), call.attribute("blocksize")
    return (batch, channels * block**2, quotient(height, block, "the height"), quotient(width, block, "the width"))
