"""How many of onnx's node tests run to their expected outputs, and by which route.

python -m benchmarks.node_runs
"""

import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import inspector as oi


def same(actual, expected, rtol, atol):
    if isinstance(expected, onnx.TensorProto):
        expected = onnx.numpy_helper.to_array(expected)
    if expected is None or actual is None:
        return actual is expected
    if isinstance(expected, list | tuple):
        return len(actual) == len(expected) and all(same(a, e, rtol, atol) for a, e in zip(actual, expected))
    expected = np.asarray(expected)
    if not isinstance(actual, np.ndarray) or actual.shape != expected.shape:
        return False
    if expected.dtype.kind in "OUS":
        return actual.tolist() == expected.astype(str).tolist()
    if actual.dtype != expected.dtype:
        return False
    rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol  # as onnx's own runner allows
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    return np.allclose(actual.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)


def outcome(case):
    """The route by which the case passed, or why it did not."""
    route = "onnxruntime"
    for inputs, expected in case.data_sets:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                outputs = oi.run(case.model, tuple(inputs), runtime=oi.Runtime(threads=1, timeout=60))
        except oi.InspectorError as error:
            return "error", str(error)
        notes = " ".join(finding.message for finding in outputs.findings if finding.severity == "warning")
        route = "onnx.reference" if "onnx.reference" in notes else "onnxruntime, adapted" if notes else route
        if not same(list(outputs.values()), list(expected), case.rtol, case.atol):
            return "other values", route
    return route, None


def main():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    counts = Counter()
    for case in cases:
        kind, problem = outcome(case)
        counts[kind] += 1
        if problem:
            print(case.name, kind, " ".join(problem.split())[:240], sep=" | ", flush=True)
    passed = len(cases) - counts["error"] - counts["other values"]
    print(f"{passed:,} of {len(cases):,} ({passed / len(cases):.1%}) run to their expected outputs: {dict(counts)}")
    return passed < 0.95 * len(cases)


if __name__ == "__main__":
    sys.exit(main())
