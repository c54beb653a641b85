"""How the cost of opening, linting, drawing and tracing grows from 5,000 to 50,000 nodes.

python -m benchmarks.growth
"""

import gc
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import inspector as oi
from benchmarks.fresh import cpu_seconds, in_fresh_process

SIZES = (5_000, 50_000)


def residual_network(count, named):
    """Blocks of five nodes, each with weights of its own."""
    rng = np.random.default_rng(0)
    nodes, weights, x = [], [], "x"
    for block in range(count // 5):
        w, b, *t = (f"{name}{block}" for name in "wbpqrst")
        weights += [numpy_helper.from_array(rng.normal(size=s).astype("f"), n) for n, s in ((w, (8, 8)), (b, 8))]
        steps = [("MatMul", [x, w]), ("Add", [t[0], b]), ("Relu", [t[1]]), ("Add", [t[2], x]), ("Tanh", [t[3]])]
        for index, (op, inputs) in enumerate(steps):
            name = f"/layers.{block}/{op}_{index}" if named else None
            nodes.append(helper.make_node(op, inputs, [t[index]], name))
        x = t[-1]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 8])] for name in ("x", x)]
    graph = helper.make_graph(nodes, "deep", *ends, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def opened(path):
    repr(model := oi.load(path))  # which infers the shapes
    return model


def timed(step, argument):
    gc.collect()  # or a step pays for a collection that the one before made due
    start = cpu_seconds()
    result = step(argument)
    return cpu_seconds() - start, result


def measure(warm_up, path):
    """CPU seconds of each step. A small model goes first, so that imports and the worker's start do not count."""
    for file in (warm_up, path):
        seconds, model = timed(opened, file)
        steps = (oi.lint, lambda model: oi.draw(model).svg, lambda model: oi.trace(model).to_frame())
        times = [seconds, *(timed(step, model)[0] for step in steps)]
    return times


def main():
    print("| nodes' names | step | 5,000 nodes, CPU s | 50,000 nodes, CPU s | growth |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for named in (True, False):
            paths = {count: Path(folder) / f"{count}.onnx" for count in (20, *SIZES)}
            for count, path in paths.items():
                onnx.save(residual_network(count, named), path)
            runs = [[in_fresh_process(measure, paths[20], paths[count]) for count in SIZES] for _ in range(3)]
            small, large = np.median(runs, axis=0)
            for step, a, b in zip(("open, with shapes", "lint", "draw", "trace"), small, large):
                print(f"| {'by module' if named else 'none'} | {step} | {a:.2f} | {b:.2f} | {b / a:.1f} |", flush=True)


if __name__ == "__main__":
    main()
