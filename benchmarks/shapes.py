"""Shape inference against real runs, beside three peers, and the time of lint and of an edit.

python -m benchmarks.shapes ZOO_FOLDER [DYNAMIC_ZOO_FOLDER]

Models that are not in the folders are exported first. It needs onnx-shape-inference.
"""

import copy
import logging
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import inspector as oi
from inspector._graph.types import TensorType
from inspector._lint.shape_check import status_of

SIZES = {"batch": 3, "seq": 37, "height": 131, "width": 97}  # none of them as at the export
FUNCTIONS = {"floor": np.floor, "ceiling": np.ceil, "Min": min, "Max": max, "Mod": np.mod}


def by_onnx(proto):
    return onnx.shape_inference.infer_shapes(proto, data_prop=True)


def by_onnxruntime(proto):
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    return SymbolicShapeInference.infer_shapes(proto, auto_merge=True)


def by_onnx_shape_inference(proto):
    """Alone: after onnx's inference it resolves hardly more than that does, and far less of a dynamic export."""
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    return onnx_ir.to_proto(infer_symbolic_shapes(onnx_ir.from_proto(proto), warn_on_missing=False))


PEERS = {"onnx": by_onnx, "onnxruntime": by_onnxruntime, "onnx-shape-inference": by_onnx_shape_inference}


def undeclared(proto):
    """Without the shapes that the file declares, which every tool could otherwise copy."""
    proto = copy.deepcopy(proto)
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    return proto


def peer_counts(infer, proto, actual):
    """A size counts as resolved if it is a number, or a formula of the inputs' named axes."""
    try:
        graph = infer(undeclared(proto)).graph
    except Exception:
        return Counter(raised=1)
    types = {value.name: TensorType.of(value.type) for value in (*graph.value_info, *graph.output)}

    def number(dim):
        if isinstance(dim, str) and set(re.findall(r"[A-Za-z_]\w*", dim)) <= {*SIZES, *FUNCTIONS}:
            return int(eval(dim, SIZES | FUNCTIONS))
        return dim if isinstance(dim, int) else None

    counts = Counter()
    for name, shape in actual.items():
        said = types.get(name, TensorType()).shape
        sizes = None if said is None else [number(dim) for dim in said]
        if sizes is not None and (len(sizes) != len(shape) or any(a not in (None, b) for a, b in zip(sizes, shape))):
            counts["mismatch"] += 1
        else:
            counts["partial" if sizes is None or None in sizes else "match"] += 1
    return counts


def cell(counts):
    return f"{counts['match']:,} / {counts['mismatch']}" + (f", {counts['raised']} raised" if counts["raised"] else "")


def heading(*columns):
    return f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|"


def zoo_table(paths):
    print(heading("model", "tensors", "onnx-inspector", *PEERS))
    for path in paths:
        model = oi.load(path)
        named = {dim for name in model.inputs for dim in model._type(name).shape}
        check = oi.check_shapes(model, dims={name: size for name, size in SIZES.items() if name in named})
        actual = check.to_frame()["actual"].dropna().to_dict()
        proto = model.to_proto()
        peers = [cell(peer_counts(infer, proto, actual)) for infer in PEERS.values()]
        print(f"| {path.stem} | {len(actual):,} | {cell(Counter(check.counts))} | {' | '.join(peers)} |", flush=True)


def node_tests(constant_inputs=False):
    """Each of onnx's node tests as a name, a model and its expected tensors."""

    def array(value):
        value = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        proto, (inputs, outputs) = undeclared(case.model), case.data_sets[0]
        for value, given in zip(proto.graph.input, map(array, inputs)):
            if constant_inputs and given is not None and not value.type.HasField("optional_type"):
                proto.graph.initializer.append(numpy_helper.from_array(given, value.name))
        expected = zip(proto.graph.output, map(array, outputs))
        yield case.name, proto, {value.name: given for value, given in expected if given is not None}


def node_test_table():
    print(heading("node tests", "outputs", "onnx-inspector", *PEERS))
    for constant_inputs in (False, True):
        totals, outputs = [Counter() for _ in range(1 + len(PEERS))], 0
        for _, proto, expected in node_tests(constant_inputs):
            values, shapes = oi.load(proto)._shapes.values, {name: array.shape for name, array in expected.items()}
            totals[0].update(status_of(values[name], TensorType.of_array(a), {}) for name, a in expected.items())
            for total, infer in zip(totals[1:], PEERS.values()):
                total.update(peer_counts(infer, proto, shapes))
            outputs += len(expected)
        label = "inputs made constant" if constant_inputs else "as they are"
        print(f"| {label} | {outputs:,} | {' | '.join(map(cell, totals))} |", flush=True)


def seconds(work):
    """The least CPU time of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def speed_table(path):
    proto, editor = onnx.load(path), oi.Editor(path)
    conv = editor.model.nodes(op="Conv").index[0]

    def edit():  # every image up to the next strided layer gets another size
        editor.set_attributes(conv, pads=(2, 2, 2, 2))
        assert not editor.model.findings
        editor.undo()

    def edit_with_onnx():
        loaded = onnx.load(path)
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(onnx.shape_inference.infer_shapes(loaded), Path(folder) / "edited.onnx")

    print("| detr.legacy.onnx | ours, CPU s | peer | peer, CPU s | ratio |\n|---|---|---|---|---|")
    symbolic = seconds(lambda: by_onnxruntime(proto))
    for label, ours, peer, theirs in (
        ("open and lint", seconds(lambda: oi.lint(path, measure=False)), "onnxruntime's inference", symbolic),
        ("open and infer", seconds(lambda: oi.load(path).findings), "onnxruntime's inference", symbolic),
        ("edit and infer", seconds(edit), "onnx's load, infer, save", seconds(edit_with_onnx)),
    ):
        print(f"| {label} | {ours:.3f} | {peer} | {theirs:.2f} | {ours / theirs:.3f} |")


def main(folder, dynamic_folder=None):
    from benchmarks import dynamic_zoo, zoo  # these import torch

    logging.disable(logging.CRITICAL)
    models = [(name, exporter) for name in zoo.NAMES for exporter in zoo.EXPORTERS]
    static = [zoo.export(*model, folder) for model in models]
    zoo_table([*static, *(dynamic_zoo.export(*model, dynamic_folder or folder) for model in models)])
    node_test_table()
    speed_table(zoo.export("detr", "legacy", folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
