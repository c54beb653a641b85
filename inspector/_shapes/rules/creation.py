"""Operators that make a tensor from a description, and those of signal processing."""

import math
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto

from inspector._graph.types import elem_type_of
from inspector._shapes.call import Call, Mismatch, Output, Undetermined, checked_axis, folds, infers, with_size
from inspector._shapes.rules.arithmetic import Ratio
from inspector._shapes.rules.layout import sizes_in
from inspector._shapes.sizes import Size, as_size, ceil_divide, maximum, product
from inspector._shapes.values import Value, is_followed, stored, tensor


@infers("Constant")
def constant(call: Call) -> Output:
    if len(call.node.attributes) != 1:
        raise Mismatch(f"wants exactly one attribute with its value, but has {len(call.node.attributes)}")
    ((name, value),) = call.node.attributes.items()
    if isinstance(value, TensorProto):
        return stored(value)
    if isinstance(value, SparseTensorProto):
        return tensor(value.values.data_type, tuple(value.dims))
    data = np.array(value, {"value_int": np.int64, "value_float": np.float32}.get(name.removesuffix("s"), object))
    elem = elem_type_of(data.dtype)
    return Value(elem, data.shape, data if is_followed(elem, data.shape) else None)


@infers("ConstantOfShape")
def constant_of_shape(call: Call) -> Output:
    fill = call.attribute("value")
    elem = TensorProto.FLOAT if fill is None else fill.data_type
    try:
        return tensor(elem, sizes_in(call, 0))
    except Undetermined:
        return tensor(elem, None)


@folds("ConstantOfShape")
def filled(call: Call, shape: Any) -> Any:
    fill = call.attribute("value")
    data = np.zeros(1) if fill is None else stored(fill).data
    return None if data is None else np.full(shape, data.ravel()[0])


def _measured(call: Call) -> tuple[Size, ...]:
    return call.shape(0)[call.attribute("start") : call.attribute("end")]


@infers("Shape")
def shape_of(call: Call) -> Output:
    return (None if call[0].shape is None else len(_measured(call)),)


@folds("Shape")
def sizes_of(call: Call, shape: Any) -> Any:
    return np.array([as_size(size) for size in _measured(call)], object)


@infers("Size")
def size_of(call: Call) -> Output:
    return ()


@folds("Size")
def element_count(call: Call, shape: Any) -> Any:
    return np.array(as_size(product(call.shape(0))), object)


def _whole_number(entry: Any) -> Size | None:
    if isinstance(entry, Ratio):
        return entry.top if entry.bottom == 1 else None
    return (int(entry) if entry.is_integer() else None) if isinstance(entry, float) else entry


@infers("Range")
def range_(call: Call) -> Output:
    given = [call.scalar(position) for position in range(3)]
    if given[2] == 0:
        raise Mismatch("has a delta of 0")
    start, limit, delta = map(_whole_number, given)
    if start is not None and limit is not None and isinstance(delta, int):
        return (maximum(ceil_divide(limit - start if delta > 0 else start - limit, abs(delta)), 0),)
    if all(isinstance(entry, float) for entry in given):
        wide = math.ceil((given[1] - given[0]) / given[2])
        narrow = math.ceil((np.float32(given[1]) - np.float32(given[0])) / np.float32(given[2]))
        return (max(wide, 0) if wide == narrow else None,)  # else it depends on how the runtime rounds
    return (None,)


@folds("Range")
def counted(call: Call, shape: Any) -> Any:
    start, delta = call.scalar(0), call.scalar(2)
    return np.arange(shape[0]) * delta + start if isinstance(start, int) and isinstance(delta, int) else None


@infers("RandomNormal RandomUniform")
def random(call: Call) -> Output:
    return tensor(call.attribute("dtype", TensorProto.FLOAT), call.attribute("shape"))


@infers("Bernoulli EyeLike RandomNormalLike RandomUniformLike")
def alike(call: Call) -> Output:
    return tensor(call.attribute("dtype", call[0].elem), call[0].shape)


@infers("Multinomial")
def multinomial(call: Call) -> Output:
    return tensor(call.attribute("dtype", TensorProto.INT32), (call.shape(0, 2)[0], call.attribute("sample_size", 1)))


@infers("ImageDecoder")
def decode_image(call: Call) -> Output:
    return (None, None, 1 if call.attribute("pixel_format") == "Grayscale" else 3)


@infers("BlackmanWindow HammingWindow HannWindow")
def window(call: Call) -> Output:
    return tensor(call.attribute("output_datatype", TensorProto.FLOAT), (call.scalar(0),))


def _one_side(length: Size | None) -> Size | None:
    return None if length is None else length // 2 + 1


@infers("MelWeightMatrix")
def mel_weights(call: Call) -> Output:
    return tensor(call.attribute("output_datatype", TensorProto.FLOAT), (_one_side(call.scalar(1)), call.scalar(0)))


@infers("DFT")
def fourier(call: Call) -> Output:
    shape = call.shape(0, least=2)
    to_real = call.attribute("onesided") and call.attribute("inverse")
    axis = call.scalar(2) if call.has(2) else call.attribute("axis", 1 if call.version < 20 else -2)
    parts = 1 if to_real else 2
    if not isinstance(axis, int):
        return (*[None] * (len(shape) - 1), parts)
    axis = checked_axis(axis, len(shape))
    length = call.scalar(1) if call.has(1) else 2 * (shape[axis] - 1) if to_real else shape[axis]
    return (
        *with_size(shape, axis, _one_side(length) if call.attribute("onesided") and not to_real else length)[:-1],
        parts,
    )


@infers("STFT")
def short_time_fourier(call: Call) -> Output:
    signal, step = call.shape(0, 2, 3), call.scalar(1)
    length = call.scalar(3) if call.has(3) else call.shape(2, 1)[0] if call.has(2) else None
    frames = None if length is None or not step else (signal[1] - length) // step + 1
    return (signal[0], frames, _one_side(length) if call.attribute("onesided", 1) else length, 2)
