"""Giving tensors other names, also where a body takes them from outside."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from onnx import TensorProto, ValueInfoProto

from inspector._graph.graph import Graph, Node, copied

_Named = TypeVar("_Named", TensorProto, ValueInfoProto)


def named(proto: _Named, name: str) -> _Named:
    if proto.name == name:
        return proto
    proto = copied(proto)
    proto.name = name
    return proto


def defined_names(graph: Graph) -> set[str]:
    return {*graph.producers, *graph.weight_names, *graph.input_names}


def with_reads_renamed(node: Node, names: Mapping[str, str]) -> Node:
    if not any(name in names for name in node.reads):
        return node
    bodies = {
        key: with_tensors_renamed(body, {name: names[name] for name in body.free_names if name in names})
        for key, body in node.bodies.items()
    }
    return replace(node, bodies=bodies).rewired(inputs=[names.get(name, name) for name in node.inputs])


def with_tensors_renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    """The graph with these tensors renamed wherever they are made, read or declared."""
    if not names:
        return graph

    def renamed_node(node: Node) -> Node:
        node = with_reads_renamed(node, names)
        outputs = tuple(names.get(name, name) for name in node.outputs)
        return node if outputs == node.outputs else node.rewired(outputs=outputs)

    def renamed(protos: Iterable[_Named]) -> tuple[_Named, ...]:
        return tuple(named(proto, names.get(proto.name, proto.name)) for proto in protos)

    rest = graph.rest
    if rest.sparse_initializer or rest.quantization_annotation:
        rest = copied(rest)
        for sparse in rest.sparse_initializer:
            sparse.values.name = names.get(sparse.values.name, sparse.values.name)
        for note in rest.quantization_annotation:
            note.tensor_name = names.get(note.tensor_name, note.tensor_name)
            for entry in note.quant_parameter_tensor_names:
                entry.value = names.get(entry.value, entry.value)
    weights = {tensor.name: tensor for tensor in renamed(graph.initializers.values())}
    nodes = tuple(map(renamed_node, graph.nodes))
    return Graph(nodes, renamed(graph.inputs), renamed(graph.outputs), weights, renamed(graph.value_info), rest)


def unused_name(stem: str, taken: set[str]) -> str:
    """The stem, or the stem with a number. It is added to `taken`."""
    name, count = stem, 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    taken.add(name)
    return name
