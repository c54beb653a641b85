"""Seeded faults for any model, each with the node and the cause that a diagnosis should name.

The faults are made on protos, with none of the code that repairs them.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

import inspector as oi
from inspector._graph.document import Document, walk_nodes
from inspector._graph.graph import Node, copied

SWAPS = {
    "Relu": ["LeakyRelu", "Abs", "Elu", "Softplus"],
    "Add": ["Sub", "Max"],
    "Sub": ["Add"],
    "Mul": ["Add", "Div"],
    "Div": ["Mul"],
    "Erf": ["Tanh"],
    "Tanh": ["Erf", "Sigmoid", "Softsign"],
    "Sigmoid": ["Tanh", "HardSigmoid"],
    "Softmax": ["LogSoftmax", "Sigmoid"],
    "Sin": ["Cos"],
    "Cos": ["Sin"],
    "Sqrt": ["Abs"],
    "ReduceMean": ["ReduceMax", "ReduceSum"],
    "GlobalAveragePool": ["GlobalMaxPool"],
    "HardSwish": ["Relu"],
    "LeakyRelu": ["Relu"],
}


@dataclass(frozen=True)
class Fault:
    model: oi.Model
    kind: str
    culprits: frozenset[str]
    cause: str
    text: str


def anonymous(model):
    """The model with no name, metadata or declared shape that could help."""
    proto, names = model._document.skeleton(), {"": ""}
    graph = proto.graph

    def new(name):
        return names.setdefault(name, f"t{len(names)}")

    for number, node in enumerate(walk_nodes(graph.node)):
        node.name, node.doc_string = f"n{number}", ""
        node.input[:], node.output[:] = [*map(new, node.input)], [*map(new, node.output)]
        del node.metadata_props[:]
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = new(value.name)
        del value.metadata_props[:]
    del graph.value_info[:]
    return oi.Model(Document.of(proto, model._document.sources.values()))


def _wrong_attributes(node, shape, rng):
    had, rank = node.attributes, len(shape)
    if node.op in ("Softmax", "LogSoftmax", "CumSum", "Concat") and "axis" in had:
        yield from ({"axis": axis} for axis in range(rank) if axis != had["axis"] % rank)
    if node.op.endswith("Normalization"):
        yield {"epsilon": float(rng.choice([1e-3, 3e-3, 1e-2, 0.1]))}
    if node.op in ("Conv", "MaxPool", "AveragePool", "ConvTranspose") and any(pads := had.get("pads", ())):
        half = len(pads) // 2
        totals = [before + after for before, after in zip(pads, pads[half:])]
        yield {"pads": [*[0] * half, *totals]}
        yield {"pads": [*totals, *[0] * half]}
        if node.op == "Conv":
            yield {"pads": [2 * pad for pad in pads], "dilations": [2 * d for d in had.get("dilations", [1] * half)]}
    if node.op == "Gemm":
        yield from ({"alpha": 0.5}, {"beta": 0.0}, {"transB": 1 - had.get("transB", 0)})
    if node.op == "Transpose" and rank > 2:
        perm, (first, second) = list(had["perm"]), rng.choice(np.arange(1, rank), 2, replace=False)
        perm[first], perm[second] = perm[second], perm[first]
        yield {"perm": perm}
    if node.op in ("LeakyRelu", "Elu", "HardSigmoid"):
        yield {"alpha": 0.33}
    if node.op == "Resize":
        yield from ({"coordinate_transformation_mode": mode} for mode in ("asymmetric", "align_corners"))
        yield {"mode": "linear" if had.get("mode") == "nearest" else "nearest"}
    flags = {"AveragePool": "count_include_pad", "GRU": "linear_before_reset", "ReduceMean": "keepdims"}
    if node.op in flags:
        yield {flags[node.op]: 1 - had.get(flags[node.op], int(node.op == "ReduceMean"))}
    if node.op == "Pad":
        yield {"mode": "edge"}
    if node.op == "DepthToSpace":
        yield {"mode": "DCR"}


def _wrong_weights(weight, rng):
    yield "drawn afresh", rng.normal(0, weight.std() or 0.1, weight.shape)
    yield "scaled", weight * rng.choice([0.5, 0.9, 1.2])
    yield "shifted by one", np.roll(weight, 1, -1 if weight.ndim < 3 else 0)
    if weight.ndim == 2 and weight.shape[0] == weight.shape[1]:
        yield "transposed", weight.T


def _stored(document, name):
    """The float constant behind an input, also through the Identity that the legacy exporter shares weights by."""
    producer = document.graph.producers.get(name)
    if producer and producer.op == "Identity":
        return _stored(document, producer.inputs[0])
    tensor = document.graph.initializers.get(name)
    if producer and producer.op == "Constant":
        tensor = producer.attributes.get("value")
    return tensor if tensor is not None and tensor.data_type == 1 else None


def _sites(model):
    """Every place for a fault, by kind and operator, so that rare operators get their turn."""
    document, sites = model._document, defaultdict(list)
    for node in document.graph.upstream(model.outputs):
        if not node.inputs or node.op == "Identity":
            continue
        shape, floats = model._type(node.inputs[0]).shape or (), model._type(node.outputs[0]).dtype == "float32"
        if next(_wrong_attributes(node, shape, np.random.default_rng(0)), None) and floats:
            sites["attribute", node.op].append((node, None))
        if node.op in SWAPS and floats:
            sites["operator", node.op].append((node, None))
        if node.op in ("Relu", "Sigmoid", "Tanh", "Softmax"):
            sites["missing step", node.op].append((node, None))
        if node.op == "Transpose" and model._type(node.outputs[0]).is_static:
            sites["layout", node.op].append((node, None))
        for position, name in enumerate(node.inputs):
            if (tensor := _stored(document, name)) is not None and node.op != "Resize":
                sites["constant" if np.prod(tensor.dims) == 1 else "weights", node.op].append((node, position))
    return sites


def faults(model, seed):
    """An endless stream. Some do not move the output; the caller decides what to do with those."""
    rng, sites, document = np.random.default_rng(seed), _sites(model), model._document
    shares = {"attribute": 5, "operator": 4, "weights": 4, "constant": 2, "layout": 1, "missing step": 1}
    kinds = [kind for kind, share in shares.items() for _ in range(share) if any(key[0] == kind for key in sites)]

    def pick(options):
        options = list(options)
        return options[rng.integers(len(options))]

    while True:
        kind = pick(kinds)
        node, position = pick(sites[pick(key for key in sites if key[0] == kind)])
        changed, proto, culprits, cause = document, copied(node.proto), {node.name}, kind
        if kind == "attribute":
            text = values = pick(_wrong_attributes(node, model._type(node.inputs[0]).shape or (), rng))
            proto = copied(node.proto, "attribute")
            proto.attribute.extend(a for a in node.proto.attribute if a.name not in values)
            proto.attribute.extend(helper.make_attribute(name, value) for name, value in values.items())
        elif kind == "operator":
            text = proto.op_type = pick(SWAPS[node.op])
            if node.op in ("LeakyRelu", "Softmax") and text != "LogSoftmax":
                del proto.attribute[:]
        elif kind == "layout":
            text, proto = "Reshape", helper.make_node("Reshape", [node.inputs[0], "target"], node.outputs, node.name)
            changed = document.with_weight("target", np.array(model._type(node.outputs[0]).shape))
        elif kind == "missing step":
            text, cause = "left out", "operator"
            proto = helper.make_node("Identity", node.inputs, node.outputs, node.name)
        else:
            old, cause = document.array(_stored(document, node.inputs[position])), "weights"
            text, new = (
                ("changed", old.astype(np.float64) * pick([0.5, 1.1, 2]) + (old == 0))
                if kind == "constant"
                else pick(_wrong_weights(old, rng))
            )
            with np.errstate(over="ignore"):
                changed = document.with_weight("spoiled", new.astype(np.float32))
            proto.input[position] = "spoiled"
        changed = changed.substituted({node.name: [Node.of(proto, node.name)]})
        changed = replace(changed, graph=replace(changed.graph, value_info=()))
        yield Fault(model._derive(changed), kind, frozenset(culprits), cause, f"{node!r}: {text}")


def moves_output(healthy, faulty):
    """By more than a thousandth of its size, or so that the model fails. Both are comparisons."""
    if faulty.verdict == "error":
        return True
    pairs = ((healthy.values(name)[0], faulty.values(name)[0]) for name in healthy.model.outputs)
    with np.errstate(all="ignore"):
        return any(a.shape != b.shape or not np.linalg.norm(a - b) <= 1e-3 * np.linalg.norm(a) for a, b in pairs)
