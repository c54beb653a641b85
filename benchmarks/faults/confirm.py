"""Check each case's verdict with plain onnxruntime and PyTorch, and list its culprits.

python -m benchmarks.faults.confirm batch1 [case ...]
"""

import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import torch

# Limits on `relative_error`: the most for a healthy file, and the least for a faulty one. Between them a label
# would be a matter of opinion.
FULL_PRECISION = (1e-4, 2e-3)
LESS_PRECISION = (0.1, 0.5)


def relative_error(actual, expected):
    """The RMS error as a share of the reference's spread, leaving out the mask values on which both agree."""
    if actual.shape != expected.shape:
        return np.inf
    kept = (actual != expected) | (np.abs(expected) < 1e8)
    actual, expected = actual[kept].astype(np.float64), expected[kept].astype(np.float64)
    return np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()


def has_less_precision(graph):
    quantised = any("QuantizeL" in node.op_type for node in graph.node)
    return quantised or any(value.data_type == onnx.TensorProto.FLOAT16 for value in graph.initializer)


def observe(case):
    """The verdict that a plain run gives, and its evidence."""
    with torch.no_grad():
        expected = case.module(*(value.clone() for value in case.args))
    expected = [value.numpy() for value in (expected if isinstance(expected, tuple) else (expected,))]
    assert all(np.isfinite(value).all() for value in expected), "the reference is not finite"
    session = ort.InferenceSession(case.path, providers=["CPUExecutionProvider"])
    feeds = {slot.name: value.numpy() for slot, value in zip(session.get_inputs(), case.args)}
    try:
        actual = session.run(None, feeds)
    except Exception as error:  # onnxruntime's errors share no narrower base
        return "error", str(error)[:160]
    if not all(np.isfinite(value).all() for value in actual):
        return "nonfinite", ""
    error = max(relative_error(*pair) for pair in zip(actual, expected, strict=True))
    most, least = LESS_PRECISION if has_less_precision(onnx.load(case.path).graph) else FULL_PRECISION
    return "match" if error <= most else "mismatch" if error >= least else "unclear", f"{error:.1e}"


def main(batch, *names):
    ort.set_default_logger_severity(4)
    cases, wrong = importlib.import_module(f"benchmarks.faults.{batch}").CASES, 0
    for name in names or cases:
        with tempfile.TemporaryDirectory() as folder:
            case = cases[name](Path(folder))
            verdict, evidence = observe(case)
            nodes = onnx.load(case.path).graph.node
        needs_culprit = case.cause not in ("none", "input_order", "output_order")
        right = verdict == case.verdict and case.culprits <= {n.name for n in nodes}
        right = right and bool(case.culprits) == needs_culprit
        wrong += not right
        culprits = [n.name for n in nodes if n.name in case.culprits and n.op_type != "Constant"]
        print("ok   " if right else "WRONG", name, verdict, evidence, f"{len(nodes)} nodes", *culprits, flush=True)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
