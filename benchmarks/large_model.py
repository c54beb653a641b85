"""A 3 GB model opens, is edited, runs and is saved, while the user's process stays small.

    python -m benchmarks.large_model FOLDER

It needs 13 GB of room in the folder while it runs.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import inspector as oi
from benchmarks.fresh import in_fresh_process, peak_megabytes

LAYERS, WIDTH = 45, 4096


def build(path):
    """Each layer rolls its input by one place, so that the right output is known without a runtime."""
    data = np.roll(np.eye(WIDTH, dtype=np.float32), 1, axis=1).tobytes()
    nodes, weights = [helper.make_node("LeakyRelu", ["x"], ["t0"], "act", alpha=0.5)], []
    with path.with_suffix(".data").open("wb") as file:
        for layer in range(LAYERS):
            weight = TensorProto(name=f"w{layer}", dims=[WIDTH, WIDTH], data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "big.data", "offset": file.tell(), "length": len(data)}.items():
                weight.external_data.add(key=key, value=str(value))
            file.write(data)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"t{layer}", weight.name], [f"t{layer + 1}"]))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, WIDTH])] for name in ("x", f"t{LAYERS}")]
    graph = helper.make_graph(nodes, "big", *ends, weights)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]), path)


def session(path):
    x = np.linspace(-1, 1, WIDTH, dtype=np.float32)[None]
    clock = [time.perf_counter()]

    def done(step):
        clock.append(time.perf_counter())
        print(f"| {step} | {clock[-1] - clock[-2]:.1f} | {peak_megabytes():.0f} |", flush=True)

    def check(model, alpha, places):
        (y,) = oi.run(model, x).values()
        np.testing.assert_array_equal(y, np.roll(np.where(x < 0, alpha * x, x), places, axis=1))

    print("| step | seconds | peak of the user's process so far, MB |\n|---|---|---|")
    editor = oi.Editor(path)
    editor.model.tensors(), oi.draw(editor.model), oi.lint(editor.model)
    done(f"open {editor.model.to_dict()['weight_bytes'] / 1e9:.2f} GB, draw and lint")
    editor.set_attributes("act", alpha=0.25)
    check(editor.model, 0.25, LAYERS)
    done("edit an attribute and run")
    editor.save(path)
    done("save over the source")
    editor.replace_weight("w7", np.eye(WIDTH, dtype=np.float32))
    editor.save(path)
    done("replace a weight and save over the source")
    check(path, 0.25, LAYERS - 1)
    done("open the saved file and run")
    check(editor.original, 0.5, LAYERS)
    done("run the original, whose files were replaced")


def main(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        build(path := Path(scratch) / "big.onnx")
        in_fresh_process(session, path)


if __name__ == "__main__":
    main(sys.argv[1])
