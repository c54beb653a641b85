"""Models to draw, and a reader for what was drawn."""

from xml.etree import ElementTree

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.support import parse

HOSTILE = "<img src=x onerror=alert(1)>"
NODES_PER_LAYER = 33

CONTROL_FLOW = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
flow (float[2] x, bool c, int64 n) => (float[2] y) {
    [relu] r = Relu(x)
    [choice] a = If(c) <
        then_branch = t () => (float[2] o) { [negate] o = Neg(r) },
        else_branch = e () => (float[2] p) { [square] q = Mul(r, x)  [squash] p = Sigmoid(q) }>
    [loop] l = Loop(n, , a) <body = b (int64 i, bool k, float[2] v) => (bool k2, float[2] w) {
        [again] k2 = Identity(k)  [step] w = Add(v, r) }>
    [call] y = local.Twice(l)
}
<domain: "local", opset_import: ["": 18]>
Twice (a) => (b) { [two] two = Constant<value_float = 2.0>()  [double] b = Mul(a, two) }"""


def control_flow():
    return parse(CONTROL_FLOW)


def model_of(nodes, inputs=("x",), outputs=("y",), weights=(), shape=(2,)):
    """From (name, operator, inputs, outputs) for each node. It need not be valid."""
    made = [helper.make_node(op, list(reads), list(makes), name) for name, op, reads, makes in nodes]
    inputs, outputs = (
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in ends] for ends in (inputs, outputs)
    )
    graph = helper.make_graph(made, "net", inputs, outputs, list(weights))
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def transformer(layers, named=True):
    """An encoder in the legacy exporter's style: Constant nodes, shape arithmetic and one mask for all layers."""
    nodes, weights, random = [], [], np.random.default_rng(0)

    def add(name, op, *inputs, **attributes):
        nodes.append(helper.make_node(op, list(inputs), [f"{name}_out"], name if named else "", **attributes))
        return f"{name}_out"

    def weight(name, *shape):
        weights.append(numpy_helper.from_array(random.normal(0, 0.1, shape).astype(np.float32), name))
        return name

    def constant(name, values, dtype=np.int64):
        return add(name, "Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    def linear(path, x):
        product = add(f"{path}/MatMul", "MatMul", x, weight(f"{path}.weight", 32, 32))
        return add(f"{path}/Add", "Add", weight(f"{path}.bias", 32), product)

    def norm(path, x):
        return add(f"{path}/LayerNormalization", "LayerNormalization", x, weight(f"{path}.scale", 32), axis=-1)

    x, mask = "x", add("/Neg", "Neg", "mask")
    for index in range(layers):
        layer = f"/encoder/layers.{index}"
        at = f"{layer}/attention"
        sizes = add(f"{at}/Shape", "Shape", x, end=2)
        split = add(f"{at}/Concat", "Concat", sizes, constant(f"{at}/Constant", [4, 8]), axis=0)
        heads = []
        for part, order in (("query", [0, 2, 1, 3]), ("key", [0, 2, 3, 1]), ("value", [0, 2, 1, 3])):
            shaped = add(f"{at}/Reshape_{part}", "Reshape", linear(f"{at}/{part}", x), split)
            heads.append(add(f"{at}/Transpose_{part}", "Transpose", shaped, perm=order))
        scores = add(f"{at}/MatMul", "MatMul", *heads[:2])
        scores = add(f"{at}/Mul", "Mul", scores, constant(f"{at}/Constant_1", 0.35, np.float32))
        chances = add(f"{at}/Softmax", "Softmax", add(f"{at}/Add", "Add", scores, mask), axis=-1)
        mixed = add(
            f"{at}/Transpose", "Transpose", add(f"{at}/MatMul_1", "MatMul", chances, heads[2]), perm=[0, 2, 1, 3]
        )
        mixed = add(f"{at}/Reshape", "Reshape", mixed, constant(f"{at}/Constant_2", [0, 0, 32]))
        x = norm(f"{layer}/norm1", add(f"{layer}/Add", "Add", x, linear(f"{at}/out", mixed)))
        hidden = add(f"{layer}/mlp/Relu", "Relu", linear(f"{layer}/mlp/fc1", x))
        hidden = add(f"{layer}/mlp/MatMul", "MatMul", hidden, weight(f"{layer}/mlp.weight", 32, 32))
        x = add(f"{layer}/Add_1", "Add", x, hidden)
    nodes[-1].output[0] = "y"
    shapes = {"x": [1, 16, 32], "mask": [1, 1, 16, 16], "y": [1, 16, 32]}
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    graph = helper.make_graph(nodes, "transformer", ends[:2], ends[2:], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def texts(svg, kind=None):
    """The visible texts; with `kind`, those of that class."""
    found = ElementTree.fromstring(svg).findall(".//{*}text")
    return [element.text for element in found if kind is None or kind in element.get("class").split()]


def drawn_nodes(svg):
    return [g.get("data-node") for g in ElementTree.fromstring(svg).findall(".//{*}g[@data-node]")]
