"""ONNX's own tests of single operators, each placed between healthy nodes."""

import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

NODE = "tested"
SETTING_ELEMENTS = 8  # a later input that is this small is an axis, a size or a scale, which exports store as a weight


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: dict


def cases():
    """Those that have one node, and only inputs and outputs of numpy's own numeric types."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tests = collect_testcases(None)
    for test in sorted(tests, key=lambda test: test.name):
        inputs, outputs = ([as_array(value) for value in values] for values in test.data_sets[0])
        is_plain = all(value is not None for value in (*inputs, *outputs))
        if is_plain and inputs and len(test.model.graph.node) == 1 and "_expanded" not in test.name:
            yield between_healthy_nodes(test.name, test.model, inputs, outputs)


def as_array(value):
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    is_plain = isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1
    return np.asarray(array) if is_plain else None


def between_healthy_nodes(name, test_model, inputs, outputs):
    model = onnx.ModelProto()
    model.CopyFrom(test_model)
    graph, feeds, expected = model.graph, {}, {}
    if not any(opset.domain == "" for opset in model.opset_import):
        model.opset_import.add(domain="", version=13)
    tested, declared = graph.node.pop(), list(graph.input)
    tested.name = NODE
    del graph.input[:]
    for position, (value, array) in enumerate(zip(declared, inputs)):
        if position and array.size <= SETTING_ELEMENTS and array.ndim <= 1 and array.shape != inputs[0].shape:
            graph.initializer.append(numpy_helper.from_array(array, value.name))
            continue
        op, feeds[f"{value.name}_in"] = healthy_step(array)
        graph.node.append(helper.make_node(op, [f"{value.name}_in"], [value.name], f"before_{position}"))
        graph.input.add(name=f"{value.name}_in", type=value.type)
    graph.node.append(tested)
    for position, (value, array) in enumerate(zip(graph.output, outputs)):
        op, expected[f"{value.name}_out"] = healthy_step(array)
        graph.node.append(helper.make_node(op, [value.name], [f"{value.name}_out"], f"after_{position}"))
        value.name += "_out"
    return Case(name, model, feeds, expected)


def healthy_step(array):
    """An operator that is its own inverse, and its result."""
    return ("Neg", np.asarray(-array)) if array.dtype in (np.float32, np.float16) else ("Identity", array)
