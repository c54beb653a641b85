"""Random short graphs, valid or not, judged by onnxruntime."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import inspector as oi
from inspector._graph.types import TensorType
from inspector._lint.shape_check import status_of
from inspector._runtime.execute import execute

END = 2**63 - 1


class Chain:
    def __init__(self, seed):
        self.random, self.nodes, self.weights = random.Random(seed), [], []

    def constant(self, values, dtype=np.int64):
        self.weights.append(numpy_helper.from_array(np.array(values, dtype), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[-1]

    def ints(self, count, low, high):
        return [self.random.randint(low, high) for _ in range(count)]

    def size(self, x):
        """A size that the graph computes from x's."""
        pick = self.random.choice
        size = self.add("Gather", self.add("Shape", x), self.constant([pick([0, 1, -1, -2])]))
        for _ in range(pick([0, 1, 2])):
            op = pick(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "scale", "choose"])
            if op == "scale":
                scaled = self.add("Cast", size, to=1), self.constant([pick([0.5, 1.5, 3, 0.3])], np.float32)
                size = self.add(
                    "Cast", self.add(pick(["Floor", "Ceil"]), self.add(pick(["Mul", "Div"]), *scaled)), to=7
                )
            elif op == "choose":
                test = self.add(pick(["Equal", "Less", "Greater"]), size, self.constant(self.ints(1, -1, 2)))
                size = self.add("Where", test, self.constant([2]), size)
            else:
                size = self.add(op, size) if op == "Neg" else self.add(op, size, self.constant(self.ints(1, 1, 4)))
        return size

    def window(self, x, op):
        pick, kernel = self.random.choice, self.ints(2, 1, 4)
        attributes = {"strides": self.ints(2, 1, 3), "kernel_shape": kernel, "dilations": pick([[1, 1], [2, 1]])}
        if pick([True, False]):
            attributes["pads"] = [self.random.randrange(size) for size in kernel * 2]
        else:
            attributes["auto_pad"] = pick(["VALID", "SAME_UPPER", "SAME_LOWER"])
        if op.endswith("Pool"):
            return self.add(op, x, ceil_mode=pick([0, 1]), **attributes)
        if op == "ConvTranspose":
            attributes["output_padding"] = [self.random.randrange(stride) for stride in attributes["strides"]]
        weights = self.constant(np.ones((2, pick([1, 2, 2]), *kernel)), np.float32)
        return self.add(op, x, weights, group=pick([1, 1, 2]), **attributes)

    def step(self, x):
        pick, add, c, axis = self.random.choice, self.add, self.constant, self.random.randint(-4, 3)

        def bound():
            return pick([lambda: c([pick([0, 1, 2, 5, -1, -3, -20, END, -END])]), lambda: self.size(x)])()

        steps = [
            *(lambda op=op: self.window(x, op) for op in ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")),
            *[lambda: add("Slice", x, bound(), bound(), c([axis]), c([pick([1, 1, 2, -1, -2])]))] * 3,
            lambda: add("Reshape", x, add("Concat", self.size(x), c(pick([[-1], [0, -1], [-1, 2, 1]])), axis=0)),
            lambda: add("Reshape", x, c(pick([[0, -1], [-1, 0, 2], [0, 0, 0, 0, 1], [2, 3, 4]]))),
            lambda: add("Expand", x, add("Concat", self.size(x), c([1] * pick([0, 3, 4])), axis=0)),
            lambda: add("Cast", add("Range", *(add("Squeeze", self.size(x)) for _ in "ab"), c(pick([1, 2, -1]))), to=1),
            lambda: add("Pad", x, add("Concat", c(self.ints(1, -1, 2)), self.size(x), axis=0), "", c([axis])),
            lambda: add("Resize", x, "", c([1, 1, pick([0.5, 0.7, 2]), pick([1.5, 0.3])], np.float32)),
            lambda: add("Resize", x, "", "", c(self.ints(2, 1, 9)), axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
            lambda: add("Split", x, outputs=(count := pick([2, 3])), num_outputs=count, axis=axis),
            lambda: add("Tile", x, c(self.ints(4, 1, 2))),
            lambda: add("Flatten", x, axis=axis),
            lambda: add("Concat", x, x, axis=axis),
            lambda: add("Squeeze", x, *pick([[], [c([axis])]])),
            lambda: add("Unsqueeze", x, c(self.ints(2, -3, 3))),
            lambda: add("ReduceSum", x, c(self.ints(pick([0, 1, 2]), -4, 3)), keepdims=pick([0, 1])),
            lambda: add(pick(["MatMul", "Add"]), x, add("Transpose", x, perm=[0, 1, 3, 2])),
            lambda: add("Einsum", x, x, equation=pick(["...ij,...kj", "abcd,abed->ace", "a...,a...->...a"])),
            lambda: add("Gather", x, c([self.ints(2, -3, 3)]), axis=axis),
            lambda: add(pick(["SpaceToDepth", "DepthToSpace"]), x, blocksize=2),
        ]
        return pick(steps)()

    def model(self, shape):
        outputs = [helper.make_empty_tensor_value_info(name) for node in self.nodes for name in node.output]
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "chain", [x], outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)


def run(proto, shape):
    """In the worker, since some of these graphs crash onnxruntime."""
    result = execute(oi.load(proto)._document, {"x": np.ones(shape, np.float32)})
    return None if result.failure or result.fallback_nodes else dict(result.values)


def window_overhangs(model):
    """onnxruntime pools with a window that is larger than the input, which ONNX leaves undefined."""
    pools = [node for node in model._document.graph.nodes if node.op.endswith("Pool")]
    return not all(model._type(node.outputs[0]).is_static for node in pools)


def problems(seed):
    """None where the graph does not run, or goes on with an empty tensor."""
    chain, x = Chain(seed), "x"
    shape = (chain.random.randint(1, 3), 2, *chain.ints(2, 1, 10))
    for _ in range(chain.random.randint(1, 3)):
        x = chain.step(x)
    actual = run(chain.model(("n", 2, "h", "w")), shape)
    if actual is None or any(value.size == 0 for name, value in actual.items() if name != x):
        return None
    if window_overhangs(oi.load(chain.model(shape))):
        return None
    found, axes = [], dict(zip("n_hw", shape))
    for declared in (shape, ("n", 2, "h", "w"), (None, 2, None, "w")):
        model = oi.load(chain.model(declared))
        found += [str(finding) for finding in model.findings if actual[x].size]
        for name, value in actual.items():
            inferred, constant = model._shapes.values[name], model._shapes.constant(name)
            if status_of(inferred, TensorType.of_array(value), axes) == "mismatch":
                found.append(f"{name} is {value.shape}, not {inferred.type}, at {shape}")
            if constant is not None and not np.array_equal(constant, value):
                found.append(f"{name} is {value}, not {constant}")
    return found


def test_what_runs_has_no_finding_and_no_wrong_shape():
    results = {seed: problems(seed) for seed in range(350)}
    assert {seed: found for seed, found in results.items() if found} == {}
    assert sum(found is not None for found in results.values()) > 100
