"""The operators that onnxruntime's optimiser and quantisers write."""

from onnx import TensorProto

from inspector._shapes.call import Call, Output, broadcast, checked_axis, equal, infers, with_size
from inspector._shapes.rules import elementwise, indexing, layout, linear, spatial
from inspector._shapes.sizes import maximum
from inspector._shapes.values import Dims, tensor

MS = "com.microsoft"

infers(
    """BiasAdd BiasGelu BiasSoftmax FastGelu GatedAdd GatedRMSNorm Gelu GroupNorm Inverse MoE MRotaryEmbedding
    NGramRepeatBlock QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QMoE QuickGelu RotaryEmbedding ScaledSiLU Trilu""",
    MS,
)(elementwise.same_shape)
infers("BiasDropout SkipGroupNorm", MS)(elementwise.dropout)
infers("QuantizeLinear", MS)(elementwise.quantize)
infers("DequantizeLinear", MS)(elementwise.dequantize)
infers("QLinearReduceMean", MS)(lambda call: elementwise.reduction(Call(call.node, call.inputs[:1], call.version)))
infers("FusedConv QLinearConv", MS)(spatial.convolution)
infers("NhwcMaxPool QLinearAveragePool", MS)(spatial.pooling)
infers("QLinearGlobalAveragePool", MS)(spatial.global_pooling)
infers("GridSample", MS)(spatial.grid_sample)
infers("GatherND", MS)(indexing.gather_nd)
infers("FusedGemm", MS)(linear.gemm)
infers("DynamicQuantizeMatMul GemmFastGelu MatMulInteger16 MatMulIntegerToFloat", MS)(linear.matmul)


@infers("BiasSplitGelu", MS)
def halved(call: Call) -> Output:
    shape = call.shape(0, least=1)
    return (*shape[:-1], shape[-1] // 2)


@infers("SkipLayerNormalization SkipSimplifiedLayerNormalization", MS)
def skip_normalization(call: Call) -> list[Output]:
    return [call[0].shape, None, None, call[0].shape]


@infers("EmbedLayerNormalization QEmbedLayerNormalization", MS)
def embed_normalization(call: Call) -> list[Output]:
    batch, length = call.shape(0, 2)
    embedded = (batch, length, call.shape(2, 2)[1])
    return [embedded, (batch,), embedded]


@infers("QLinearAdd QLinearMul", MS)
def quantized_binary(call: Call) -> Output:
    return broadcast(call.shape(0), call.shape(3))


@infers("QLinearWhere", MS)
def quantized_where(call: Call) -> Output:
    return broadcast(call.shape(0), call.shape(1), call.shape(4))


@infers("QLinearConcat", MS)
def quantized_concat(call: Call) -> Output:
    return layout.joined(list(call.inputs[2::3]), call)


@infers("QGemm", MS)
def quantized_gemm(call: Call) -> Output:
    return tensor(call[8].elem if call.has(8) else TensorProto.FLOAT, linear.gemm_product(call, 3))


@infers("FusedMatMul FusedMatMulActivation TransposeMatMul", MS)
def fused_matmul(call: Call) -> Output:
    def operand(position: int, letter: str) -> Dims:
        shape = call.shape(position, least=1)
        if call.attribute(f"transBatch{letter}") and len(shape) > 2:
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[-2:][::-1]) if call.attribute(f"trans{letter}") else shape

    return linear.matrix_product(operand(0, "A"), operand(1, "B"))


@infers("MatMulBnb4 MatMulNBits", MS)
def packed_matmul(call: Call) -> Output:
    weights = (call.attribute("K"), call.attribute("N"))
    return linear.matrix_product(call.shape(0, least=1), weights if call.attribute("transB", 1) else weights[::-1])


@infers("GatherBlockQuantized", MS)
def packed_gather(call: Call) -> Output:
    shape = call.shape(0)
    if call[0].elem == TensorProto.UINT8:  # several values to a byte
        packed = call.axis(len(shape), 1, "quantize_axis")
        shape = (*shape[:packed], shape[packed] * (8 // call.attribute("bits", 4)), *shape[packed + 1 :])
    axis = call.axis(len(shape), 0, "gather_axis")
    return (*shape[:axis], *call.shape(1), *shape[axis + 1 :])


@infers("CDist", MS)
def distances(call: Call) -> Output:
    a, b = call.shape(0, 2), call.shape(1, 2)
    equal(a[1], b[1], "the numbers of columns")
    return (a[0], b[0])


@infers("ExpandDims", MS)
def expand_dims(call: Call) -> Output:
    shape, axis = call.shape(0), call.scalar(1)
    if not isinstance(axis, int):
        return (None,) * (len(shape) + 1)
    axis = checked_axis(axis, len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


@infers("DynamicQuantizeLSTM", MS)
def quantized_lstm(call: Call) -> list[Output]:
    (steps, batch, _), hidden = call.shape(0, 3), call.attribute("hidden_size")
    directions = 2 if call.attribute("direction") == "bidirectional" else 1
    return [(steps, directions, batch, hidden), *[(directions, batch, hidden)] * 2]


@infers("Attention QAttention", MS)
def attention(call: Call) -> list[Output]:
    batch, length, _ = call.shape(0, 3)
    heads, sizes = call.attribute("num_heads"), call.attribute("qkv_hidden_sizes")
    hidden = sizes[2] if sizes else call.shape(1, 2)[1] // 3
    past = 8 if call.node.op == "QAttention" else 4
    total = call.shape(past, 5)[3] if call.has(past) else 0
    if not call.attribute("past_present_share_buffer"):
        total = total + length
    return [(batch, length, hidden), (2, batch, heads, total, hidden // heads)]


@infers("DecoderMaskedMultiHeadAttention MultiHeadAttention", MS)
def multi_head_attention(call: Call) -> list[Output]:
    query, heads = call.shape(0, 3, 5), call.attribute("num_heads")
    batch, length = query[:2]
    key: Dims
    value: Dims
    if len(query) == 5 or not call.has(1):  # all three are packed together
        key = value = (batch, heads, length, query[4] if len(query) == 5 else query[2] // (3 * heads))
    elif not call.has(2):  # keys and values are
        key = value = (batch, heads, call.shape(1, 5)[1], query[2] // heads)
    else:
        key, value = (linear.by_heads(call, position, "num_heads") for position in (1, 2))
    past = 6 if call.node.op == "MultiHeadAttention" else 5
    total = call.shape(past, 4)[2] if call.has(past) else 0
    is_buffer = call.has(past) and call.has(past + 2)  # with the filled length given, the cache is written in place
    total = total if is_buffer else total + key[2]
    present = [(batch, heads, total, each[3]) for each in (key, value)]
    return [(batch, length, heads * value[3]), *present, (batch, heads, length, None if is_buffer else total)]


@infers("GroupQueryAttention SparseAttention", MS)
def group_query_attention(call: Call) -> list[Output]:
    batch, length, hidden = call.shape(0, 3)
    heads, shared_heads = call.attribute("num_heads"), call.attribute("kv_num_heads")
    head = hidden // (heads if call.has(1) else heads + 2 * shared_heads)  # keys and values may be packed behind
    past, total = call.known(3), call.scalar(6)
    if call.has(3) and len(past or ()) != 4:
        kept = None
    elif past and (call.node.op == "SparseAttention" or call.attribute("sliding_window_cache")):
        kept = past[2]
    else:  # a past that is longer than all the tokens is a buffer, and keeps its length
        kept = None if total is None else maximum(past[2], total) if past else total
    is_packed = past and call.attribute("kv_cache_bit_width") == 4
    present = (batch, shared_heads, kept, past[-1] if past and is_packed else head)
    elem = call[3 if call.has(3) else 0].elem
    return [(batch, length, heads * head), tensor(elem, present), tensor(elem, present), (batch, heads, length, total)]


@infers("CausalConvWithState LinearAttention", MS)
def with_constant_state(call: Call) -> list[Output]:
    """These return a state of the shape that they got."""
    state = call.known(3) if call.has(3) else None
    if call.node.op == "CausalConvWithState":
        shape = call.shape(0, least=1)
        return [with_size(shape, len(shape) - 1, call.attribute("input_channels") or shape[-1]), state]
    heads = call.attribute("kv_num_heads")
    width = max(heads, call.attribute("q_num_heads")) * (call.shape(2, 3)[2] // heads)
    return [(*call.shape(0, 3)[:2], width), state]
