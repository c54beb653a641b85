"""How the cost of each step grows from 5,000 to 50,000 nodes. The number of edits grows with the nodes.

python -m benchmarks.growth [STEP ...]
"""

import gc
import sys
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


def timed(step):
    gc.collect()  # or a step pays for a collection that the one before made due
    start = cpu_seconds()
    step()
    return cpu_seconds() - start


def removing(model):
    """One edit for each Relu and each Tanh."""
    edits = [oi.Edit("remove", (name,)) for name in model.nodes(op=["Relu", "Tanh"]).index]
    return lambda: oi.Editor(model).apply(edits)


def comparing(model):
    """Against the same network with one wrong operator near its end, where all tensors have one size."""
    editor = oi.Editor(model)
    wrong = model.nodes(op="Relu").index[-2]
    editor.replace(wrong, "Abs")

    def compare():
        assert oi.compare(editor.model, model).culprit == wrong

    return compare


# Each prepares its work on a model, and returns the part to time.
STEPS = {
    "open": lambda model: lambda: opened(model.path),
    "lint": lambda model: lambda: oi.lint(model),
    "draw": lambda model: lambda: oi.draw(model).svg,
    "trace": lambda model: lambda: oi.trace(model).to_frame(),
    "apply": removing,
    "compare": comparing,
}


def measure(warm_up, path, steps):
    """CPU seconds of each step. A small model goes first, so that imports and the worker's start do not count."""
    for model in map(opened, (warm_up, path)):
        times = [timed(STEPS[step](model)) for step in steps]
    return times


def main(steps):
    print("| nodes' names | step | 5,000 nodes, CPU s | 50,000 nodes, CPU s | growth |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for named in (True, False):
            paths = {count: Path(folder) / f"{count}.onnx" for count in (20, *SIZES)}
            for count, path in paths.items():
                onnx.save(residual_network(count, named), path)
            runs = [[in_fresh_process(measure, paths[20], paths[count], steps) for count in SIZES] for _ in range(3)]
            small, large = np.median(runs, axis=0)
            for step, a, b in zip(steps, small, large):
                print(f"| {'by module' if named else 'none'} | {step} | {a:.2f} | {b:.2f} | {b / a:.1f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(STEPS))
