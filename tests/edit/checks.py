"""Judging an edited model with onnx's checker and plain onnxruntime, neither of which shares our code."""

import numpy as np
import onnx
import onnxruntime

import inspector as oi
from tests.support import parse


def editor_of(text, opset=18, **weights):
    return oi.Editor(parse(text, opset, **weights))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def serialized(model):
    return model.to_proto().SerializeToString(deterministic=True)


def ops(model):
    return list(model.nodes().op)


def run(model, *inputs):
    """The outputs in order, after the model has passed the full check."""
    proto = model.to_proto()
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, dict(zip(model.inputs, inputs, strict=True)))


def assert_outputs_kept(editor, *inputs, atol=1e-5):
    for before, after in zip(run(editor.original, *inputs), run(editor.model, *inputs), strict=True):
        np.testing.assert_allclose(after, before, rtol=1e-5, atol=atol)
        assert (after.shape, after.dtype) == (before.shape, before.dtype)
