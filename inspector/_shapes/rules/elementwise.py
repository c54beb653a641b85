"""Operators that keep or broadcast their inputs' shapes, and reductions."""

from onnx import TensorProto

from inspector._shapes.call import (
    Call,
    Mismatch,
    Output,
    Undetermined,
    broadcast,
    check_broadcasts_to,
    checked_axes,
    checked_axis,
    differ,
    equal,
    infers,
    text,
    with_size,
)
from inspector._shapes.sizes import Size, ceil_divide, product
from inspector._shapes.values import Value, tensor


@infers(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot CastLike Ceil Celu Clip Cos Cosh Elu Erf Exp Expm1 Floor Gelu
    HardSigmoid HardSwish IsInf IsNaN LRN LeakyRelu Log Log1p MeanVarianceNormalization Mish Neg Not Reciprocal
    RegexFullMatch Relu ReverseSequence RotaryEmbedding Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Swish Tan Tanh TensorScatter ThresholdedRelu Affine ImageScaler MemcpyFromHost MemcpyToHost ParametricSoftplus
    Scale ScaledTanh"""
)
def same_shape(call: Call) -> Output:
    return call[0].shape


@infers("Identity")
def identity(call: Call) -> Output:
    return call[0]


@infers("Cast BitCast")
def cast(call: Call) -> Output:
    target = call.attribute("to")
    return tensor(TensorProto.DataType.Value(target) if isinstance(target, str) else target, call[0].shape)


@infers("Dropout")
def dropout(call: Call) -> list[Output]:
    return [call[0].shape] * 2


@infers("Trilu")
def triangle(call: Call) -> Output:
    return call.shape(0, least=2)


@infers("Softmax LogSoftmax Hardmax LpNormalization LogCumSumExp")
def along_axis(call: Call) -> Output:
    shape = call.shape(0)
    if "axis" in call.node.attributes or call.version >= 13:
        call.axis(len(shape), -1)
    return shape


@infers("CumSum CumProd")
def cumulative(call: Call) -> Output:
    shape, axis = call.shape(0), call.scalar(1)
    if isinstance(axis, int):
        checked_axis(axis, len(shape))
    return shape


@infers(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal GeGLU Greater GreaterOrEqual Less LessOrEqual Max Mean
    Min Mod Mul Or Pow StringConcat Sub Sum SwiGLU Where Xor"""
)
def broadcasting(call: Call) -> Output:
    if call.version < 7:  # the second input is then fitted to the first, at `axis`
        return call[0].shape
    return broadcast(*map(call.shape, range(len(call.inputs))))


@infers("PRelu")
def prelu(call: Call) -> Output:
    if call.version >= 7:
        check_broadcasts_to(call, 1, call.shape(0))
    return call[0].shape


def _check_per_channel(call: Call, positions: range, channels: Size) -> None:
    for position in positions:
        shape = call.known(position)
        if shape is not None and len(shape) == 1 and differ(shape[0], channels):
            raise Mismatch(f"wants {call.name(position)} to have {channels} entries, but it has {shape[0]}")


@infers("BatchNormalization")
def batch_normalization(call: Call) -> list[Output]:
    shape = call.known(0)
    if shape is not None:
        _check_per_channel(call, range(1, 5), call.shape(0, least=1)[1] if len(shape) != 1 else 1)
    if call.version >= 14 and not call.attribute("training_mode") and sum(map(bool, call.node.outputs)) > 1:
        raise Mismatch("has the running statistics as outputs, which need training_mode=1")
    return [shape, *[call[3].shape] * 4]


@infers("InstanceNormalization")
def instance_normalization(call: Call) -> Output:
    shape = call.shape(0, least=2)
    _check_per_channel(call, range(1, 3), shape[1])
    return shape


@infers("GroupNormalization")
def group_normalization(call: Call) -> Output:
    shape, groups = call.shape(0, least=2), call.attribute("num_groups")
    if groups <= 0 or (isinstance(shape[1], int) and shape[1] % groups):
        raise Mismatch(f"has num_groups={groups}, which does not divide the {shape[1]} channels")
    return shape


@infers("LayerNormalization SimplifiedLayerNormalization RMSNormalization")
def layer_normalization(call: Call) -> list[Output]:
    shape = call.shape(0)
    axis = call.axis(len(shape), -1)
    for position in (1, 2):
        # onnxruntime also takes a scale of any shape that has as many entries as are normalised together.
        if (given := call.known(position)) and differ(product(given), product(shape[axis:])):
            check_broadcasts_to(call, position, shape)
    statistics = tensor(call.attribute("stash_type", 1), (*shape[:axis], *[1] * (len(shape) - axis)))
    return [shape, statistics, statistics]


def _check_scale(call: Call) -> None:
    shape, scale = call.known(0), call.known(1)
    is_per_axis = call.version >= 13 and not call.attribute("block_size") and scale and len(scale) == 1
    if is_per_axis and shape and scale and len(shape) > 1 and differ(scale[0], 1):
        equal(shape[call.axis(len(shape), 1)], scale[0], "the length of the scale and of the quantised axis")


@infers("QuantizeLinear")
def quantize(call: Call) -> Output:
    _check_scale(call)
    return tensor(call[2].elem if call.has(2) else call.attribute("output_dtype") or TensorProto.UINT8, call[0].shape)


@infers("DequantizeLinear")
def dequantize(call: Call) -> Output:
    _check_scale(call)
    return tensor(call.attribute("output_dtype") or call[1].elem, call[0].shape)


@infers("DynamicQuantizeLinear")
def quantize_dynamically(call: Call) -> list[Output]:
    return [call[0].shape, (), ()]


@infers("DequantizePacked")
def dequantize_packed(call: Call) -> Output:
    return tensor(call.attribute("output_dtype", TensorProto.FLOAT), call.attribute("shape"))


@infers("Pack")
def pack(call: Call) -> Output:
    shape, elem = call.shape(0), call.attribute("output_type", TensorProto.UINT8)
    axis, group = call.axis(len(shape), -1), call.attribute("group_size", 1)
    word = {TensorProto.UINT8: 8, TensorProto.UINT16: 16, TensorProto.UINT32: 32, TensorProto.UINT64: 64}.get(elem)
    if word is None or not 0 < group <= 64:
        raise Undetermined
    width = call.attribute("bits") or (call.attribute("radix") ** group - 1).bit_length()
    return tensor(elem, with_size(shape, axis, ceil_divide(ceil_divide(shape[axis], group) * width, word)))


@infers("Unpack")
def unpack(call: Call) -> Output:
    shape = call.shape(0)
    return with_size(shape, call.axis(len(shape), -1), call.scalar(1))


def reduced_axes(call: Call) -> list[int]:
    rank, axes = len(call.shape(0)), call.numbers(1, "axes")
    if not axes:
        return [] if call.attribute("noop_with_empty_axes") else list(range(rank))
    return sorted(set(checked_axes(axes, rank, may_repeat=True))) if rank else []


@infers(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
def reduction(call: Call) -> Output:
    shape, keep = call.shape(0), call.attribute("keepdims", 1)
    try:
        axes = reduced_axes(call)
    except Undetermined:
        if not keep:
            raise
        return tuple(1 if size == 1 else None for size in shape)
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)


@infers("ArgMax ArgMin")
def arg_extremum(call: Call) -> Output:
    shape = call.shape(0)
    axis = call.axis(len(shape), 0)
    return with_size(shape, axis, 1) if call.attribute("keepdims", 1) else (*shape[:axis], *shape[axis + 1 :])


@infers("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(call: Call) -> list[Output]:
    scores, labels = call.known(0), call.known(1)
    if scores is not None:
        wanted = (call.shape(0, least=2)[0], *scores[2:])
        if labels is not None and (len(labels) != len(wanted) or any(map(differ, labels, wanted))):
            raise Mismatch(f"wants labels of shape {text(wanted)} for scores of shape {text(scores)}")
        labels = wanted
    return [labels if call.attribute("reduction") == "none" else (), scores]


@infers("StringNormalizer")
def normalize_strings(call: Call) -> Output:
    shape = call.shape(0, 1, 2)
    return (*shape[:-1], None)


@infers("StringSplit")
def split_strings(call: Call) -> list[Output]:
    return [(*call.shape(0), None), call.shape(0)]


@infers("Adagrad Adam Momentum", "ai.onnx.preview.training")
def optimizer_step(call: Call) -> list[Output]:
    states = 2 if call.node.op == "Adam" else 1
    count = (len(call.inputs) - 2) // (2 + states)
    updated: list[Value] = [*call.inputs[2 : 2 + count], *call.inputs[2 + 2 * count :]]
    return [tensor(value.elem, value.shape) for value in updated]
