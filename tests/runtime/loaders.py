"""Back ends for tests: the real ones where they are installed, and onnxruntime with a known defect."""

from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest


def _if_installed(backend, module):
    return pytest.param(backend, marks=pytest.mark.skipif(not find_spec(module), reason=f"{backend} is not installed"))


OPENVINO, OPENCV = _if_installed("openvino", "openvino"), _if_installed("opencv", "cv2")


def load(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def rounding_to(name):
    """A runtime that rounds its inputs to this format."""

    def rounded(value):
        if value.dtype != np.float32:
            return value
        if name == "TF32":
            return (value.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
        with np.errstate(over="ignore"):
            return value.astype(ml_dtypes.bfloat16 if name == "bfloat16" else np.float16).astype(np.float32)

    def load_rounding(path):
        run = load(path)
        return lambda feeds: run({key: rounded(value) for key, value in feeds.items()})

    return load_rounding


def with_defect(change):
    """A runtime that runs the graph as `change(graph)` leaves it."""

    def load_changed(path):
        import onnx

        model = onnx.load(path)
        change(model.graph)
        return load(model.SerializeToString())

    return load_changed
