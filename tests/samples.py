"""Small models of the kinds that users bring, by name."""

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support import parse

SAMPLES = {}


def sample(build):
    SAMPLES[build.__name__] = build
    return build


def weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@sample
def dense(seed=0):
    """Two weights large enough to stay in the file, and a small one."""
    text = "g (float[batch, 32] x) => (float[batch, 40] y) { [one] a = MatMul(x, w1) [bias] b = Add(a, b1)"
    text += " [act] c = LeakyRelu<alpha=0.5>(b) [two] y = MatMul(c, w2) }"
    return parse(text, w1=weights(32, 48, seed=seed), b1=weights(48, seed=seed + 1), w2=weights(48, 40, seed=seed + 2))


@sample
def typed_fields():
    proto = parse("""g (float[1100] x) => (float[1100] y) {
        a = Add(x, f)  b = Cast<to=1>(d)  c = Cast<to=1>(h)  e = Cast<to=1>(i)  y = Sum(a, b, c, e) }""")
    values = np.arange(1100) % 7
    kinds = {"f": TensorProto.FLOAT, "d": TensorProto.DOUBLE, "h": TensorProto.FLOAT16, "i": TensorProto.INT64}
    proto.graph.initializer.extend(helper.make_tensor(name, kind, [1100], values) for name, kind in kinds.items())
    return proto


@sample
def sparse():
    proto = parse("g (float[40, 40] x) => (float[40, 40] y) { y = Add(x, s) }")
    values, indices = numpy_helper.from_array(weights(1200), "s"), numpy_helper.from_array(np.arange(1200), "i")
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [40, 40]))
    return proto


@sample
def narrow_types():
    text = """g (float[8200] x) => (float[8200] y) <float s = {0.5}> {
        a = Cast<to=1>(b16)  b = Cast<to=1>(f8)  c = DequantizeLinear(i4, s)  y = Sum(x, a, b, c) }"""
    values = np.arange(8200) % 5 - 2
    types = {"b16": ml_dtypes.bfloat16, "f8": ml_dtypes.float8_e4m3fn, "i4": ml_dtypes.int4}
    return parse(text, opset=21, **{name: values.astype(dtype) for name, dtype in types.items()})


@sample
def strings_scalars_and_empty():
    text = """g (string[2] s, float k, float[0, 3] e) => (string[3] t, float m, float[1, 3] f)
        <string[1] word = {"é"}, float[1, 3] row = {1, 2, 3}> {
        t = Concat<axis=0>(s, word)  m = Neg(k)  f = Concat<axis=0>(e, row, none) }"""
    return parse(text, none=np.zeros((0, 3), np.float32))


@sample
def nested():
    """Large weights in a function's Constant, a branch inside a loop, and the main graph."""
    proto = parse("""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[1100] x) => (float[1100] y) <int64 n = {2}, bool yes = {1}> {
            a = local.Shift(x)
            y = Loop(n, yes, a) <body = step (int64 i, bool go, float[1100] v) => (bool on, float[1100] u) {
                on = Identity(go)
                u = If(go) <then_branch = t () => (float[1100] p) { p = Add(v, inner) },
                            else_branch = e () => (float[1100] q) { q = Neg(v) }> }> }
        <domain: "local", opset_import: ["": 18]>
        Shift (v) => (u) { c = Constant<value = float[1] {0}>()  u = Add(v, c) }""")
    proto.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(weights(1100)))
    branch = proto.graph.node[1].attribute[0].g.node[1].attribute[0].g
    branch.initializer.append(numpy_helper.from_array(weights(1100, seed=1), "inner"))
    return proto


@sample
def unnamed_repeated_and_unsorted():
    return parse("g (float[3] x) => (float[3] y) { [n] y = Add(a, b)  [n] b = Neg(a)  a = Relu(x) }")


@sample
def scikit_learn():
    proto = parse("""<ir_version: 8, opset_import: ["": 15, "ai.onnx.ml": 1]>
        g (float[n, 2] x) => (int64[n] label, seq(map(int64, float)) probabilities) {
            label, p = ai.onnx.ml.LinearClassifier<classlabels_ints=[0, 1], coefficients=[1.0, 2.0, -1.0, 0.5],
                intercepts=[0.0, 0.1], post_transform="SOFTMAX">(x)
            probabilities = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(p) }""")
    return proto


@sample
def tensorflow():
    text = """g (float[unk__6, 4, 4, 2] "input:0") => (float[unk__7, 4, 4, 3] "Identity:0") {
        ["model/conv2d/Conv2D__6"] "model/conv2d/Conv2D__6:0" = Transpose<perm=[0, 3, 1, 2]>("input:0")
        ["model/conv2d/Conv2D"] "model/conv2d/Conv2D:0" = Conv("model/conv2d/Conv2D__6:0", "model/kernel:0")
        ["model/conv2d/Conv2D__8"] "Identity:0" = Transpose<perm=[0, 2, 3, 1]>("model/conv2d/Conv2D:0") }"""
    return parse(text, opset=13, **{"model/kernel:0": weights(3, 2, 1, 1)})


@sample
def contrib():
    text = """<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        g (float[2, 4, 8] x) => (float[2, 4, 8] y) {
            a = com.microsoft.BiasGelu(x, b)  y = com.microsoft.SkipLayerNormalization(a, x, gamma) }"""
    return parse(text, b=weights(8), gamma=weights(8, seed=1))


@sample
def opset_6():
    text = """<ir_version: 3, opset_import: ["": 6]>
        g (float[2, 3] x, float[3] b) => (float[2, 3] y) { a = Add<broadcast=1>(x, b)  y = Clip<min=0.0>(a) }"""
    return parse(text, b=weights(3))


@sample
def newest_opset():
    graph = parse("g (float[2, 3] x) => (float[2, 3] y) { a = Relu(x)  y = Softmax(a) }").graph
    return helper.make_model(graph)


@sample
def annotated():
    """All that a careless rewrite drops: metadata, training info, and fields of a future version."""
    proto = dense()
    helper.set_model_props(proto, {"labels": "cat,dog"})
    proto.doc_string, proto.graph.doc_string, proto.graph.node[0].doc_string = "model", "graph", "node"
    proto.graph.initializer[0].metadata_props.add(key="origin", value="checkpoint")
    proto.graph.initializer[2].data_location = TensorProto.DEFAULT
    proto.graph.quantization_annotation.add(tensor_name="a")
    proto.training_info.add().algorithm.initializer.append(numpy_helper.from_array(weights(1100), "moment"))
    for message in (proto, proto.graph, proto.graph.node[0], proto.graph.initializer[0]):
        message.MergeFromString(b"\xc2\x3e\x06future")  # field 1000
    return proto


@sample
def latin_1_names():
    text = "g (float[3] inpQt) => (float[3] y) { [nQde] caffQ = Relu(inpQt)  y = Neg(caffQ) }"
    return onnx.load_from_string(parse(text).SerializeToString().replace(b"Q", b"\xe9"))


def to_float16(source, target):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def to_int8(source, target):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target)


def to_4_bits(source, target):
    try:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer as Quantizer
    except ImportError:  # before onnxruntime 1.22
        from onnxruntime.quantization.matmul_4bits_quantizer import MatMul4BitsQuantizer as Quantizer

    quantizer = Quantizer(onnx.load(source), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


CONVERSIONS = {convert.__name__: convert for convert in (to_float16, to_int8, to_4_bits)}  # by onnxruntime's own tools


def save_external(proto, path, location=None, **options):
    """Save with onnx, every weight in `location`, leaving the proto as it is."""
    location = location or f"{path.name}.data"
    copy = onnx.load_from_string(proto.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location=location, size_threshold=0, **options)
    return path


def same_model(path, proto):
    """Whether onnx reads this model from the path, wherever it keeps the weights."""
    loaded, expected = onnx.load(path), onnx.load_from_string(proto.SerializeToString())
    for model in (loaded, expected):
        for tensor in onnx.external_data_helper._get_all_tensors(model):
            tensor.ClearField("data_location")
    return loaded == expected
