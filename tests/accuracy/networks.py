"""Tiny models, each with one reason to lose accuracy, and onnxruntime's own quantisers."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import inspector as oi
from tests.support import parse

MLP = """g (float[n, 16] x) => (float[n, 6] logits) {
    [up] a = Gemm(x, w1, b1) [relu] h = Relu(a) [down] c = Gemm(h, w2) [tanh] t = Tanh(c) [head] logits = Gemm(t, w3)
}"""


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def batches(count, *shape):
    return [{"x": normal(*shape, seed=seed)} for seed in range(count)]


def mlp_weights():
    return {"w1": normal(16, 32) / 4, "b1": normal(32) / 4, "w2": normal(32, 24) / 4, "w3": normal(24, 6)}


def mlp(**changed):
    return parse(MLP, **(mlp_weights() | changed))


SAMPLES = batches(16, 16, 16)


def uneven_weights():
    """One channel of "down" has a huge weight, for a unit that is never active."""
    weights = mlp_weights()
    weights["b1"][5], weights["w1"][:, 5], weights["w2"][5, 3] = 0, 0, 40
    return parse(MLP, **weights)


def uneven_activations():
    """One hidden unit is 500 times larger than the rest, and its outgoing weights as much smaller."""
    weights = mlp_weights()
    weights["w1"][:, 7] *= 500
    weights["w2"][7] /= 500
    return parse(MLP, **weights)


def attention():
    text = """g (float[n, 8, 16] x, float[n, 8] mask) => (float[n, 8, 16] hidden) {
        [query] q = MatMul(x, wq) k = Transpose<perm=[0, 2, 1]>(x) [scores] s = MatMul(q, k)
        gaps = Sub(one, mask) wide = Unsqueeze(gaps, middle) [bias] bias = Mul(wide, lowest) [masking] m = Add(s, bias)
        [softmax] p = Softmax(m) [mix] c = MatMul(p, x) [out] hidden = MatMul(c, wo)
    }"""
    constants = {"one": np.float32(1), "middle": [1], "lowest": np.float32(-3e38)}
    mask = np.float32([[1] * 8, [1] * 5 + [0] * 3])
    samples = [{"x": normal(2, 8, 16, seed=seed), "mask": mask} for seed in range(12)]
    return parse(text, wq=normal(16, 16) / 12, wo=normal(16, 16, seed=1), **constants), samples


def detector():
    text = """g (float[n, 16] x) => (float[n, 6] detections) {
        [box] boxes = Gemm(x, wb) [class] c = Gemm(x, wc) [sigmoid] scores = Sigmoid(c)
        [join] detections = Concat<axis=1>(boxes, scores)
    }"""
    return parse(text, wb=normal(16, 4) * 50, wc=normal(16, 2) / 3)


def normalising(dtype=np.float32):
    """An RMS norm of values in the thousands, whose squares float16 cannot hold."""
    text = """g (float[n, 16] x) => (float[n, 6] logits) {
        narrow = Cast<to=%d>(x) [up] a = MatMul(narrow, w1) [square] s = Mul(a, a)
        [mean] m = ReduceMean(s, last) [root] r = Sqrt(m) [divide] d = Div(a, r) [head] h = MatMul(d, w2)
        logits = Cast<to=1>(h)
    }""" % onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))  # noqa: UP031
    return parse(text, w1=(normal(16, 32) * 300).astype(dtype), w2=normal(32, 6).astype(dtype), last=[-1])


def run(model, feeds):
    """On plain onnxruntime."""
    return onnxruntime.InferenceSession(oi.load(model).to_proto().SerializeToString()).run(None, feeds)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def quantized(model, folder, samples=None, **options):
    """Static with samples, and dynamic without."""
    source, target = oi.load(model).save(folder / "float.onnx"), folder / "int8.onnx"
    if samples is None:
        quantization.quantize_dynamic(source, target, **options)
    else:
        quantization.quantize_static(source, target, Reader(samples), **options)
    return oi.load(target.read_bytes())
