"""Copies of nodes under other tensor names, with a function's attributes filled in."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from onnx import AttributeProto, ValueInfoProto

from inspector._graph.graph import Graph, Node, copied

Rename = Callable[[str], str]
Arguments = Mapping[str, tuple[AttributeProto, Graph | None]]  # of a function call: each attribute, and its body


def with_arguments(node: Node, arguments: Arguments) -> Node:
    """The node with each reference to a function's attribute replaced by its value, or dropped where none is given."""
    if not node.bodies and not any(attribute.ref_attr_name for attribute in node.proto.attribute):
        return node
    proto = copied(node.proto, "attribute")
    bodies = {
        key: replace(body, nodes=tuple(with_arguments(inner, arguments) for inner in body.nodes))
        for key, body in node.bodies.items()
    }
    for attribute in node.proto.attribute:
        if not attribute.ref_attr_name:
            proto.attribute.append(attribute)
        elif attribute.ref_attr_name in arguments:
            value, body = arguments[attribute.ref_attr_name]
            proto.attribute.append(value)
            proto.attribute[-1].name = attribute.name
            if body:
                bodies[attribute.name] = body
    return Node.of(proto, node.name, bodies)


def renamed(node: Node, name: str, outer: Rename, fresh: Rename) -> Node:
    """`outer` renames the node's own tensors. `fresh` names those that its bodies define, so that none can clash."""
    proto = copied(node.proto)
    proto.name = name
    proto.input[:] = [tensor and outer(tensor) for tensor in node.inputs]
    proto.output[:] = [tensor and outer(tensor) for tensor in node.outputs]
    return Node.of(proto, name, {key: _renamed_body(body, outer, fresh) for key, body in node.bodies.items()})


def _renamed_body(body: Graph, outer: Rename, fresh: Rename) -> Graph:
    own = {name: fresh(name) for name in (*body.input_names, *body.initializers, *body.producers)}

    def rename(name: str) -> str:
        return own.get(name) or outer(name)

    initializers = {own[name]: copied(tensor) for name, tensor in body.initializers.items()}
    for name, tensor in initializers.items():
        tensor.name = name
    inputs, outputs = (
        tuple(
            ValueInfoProto(name=rename(value.name), type=value.type if value.HasField("type") else None)
            for value in values
        )
        for values in (body.inputs, body.outputs)
    )
    nodes = tuple(renamed(node, node.name, rename, fresh) for node in body.nodes)
    return Graph(nodes, inputs, outputs, initializers, (), body.rest)
