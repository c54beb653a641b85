"""Tiny models, each with one reason to lose accuracy, and onnxruntime's own quantisers."""

import numpy as np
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
