"""Immutable nodes and graphs. An edit builds a new graph that shares all that it did not touch.

The protos inside are never changed once they are here: copy one before changing it.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

_M = TypeVar("_M", bound=Message)


def copied(proto: _M, *without: str) -> _M:
    """A copy of the proto, less the named fields."""
    copy = type(proto)()
    copy.CopyFrom(proto)
    for name in without:
        copy.ClearField(name)
    if not without:
        return copy
    return copied(copy)  # a cleared field keeps its memory until the message is copied


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operator call. `name` is unique in the whole model, also where the file's name is empty or repeated."""

    name: str
    op: str
    domain: str  # "" for ONNX's own operators
    inputs: tuple[str, ...]  # "" stands for an optional one that is left out
    outputs: tuple[str, ...]
    proto: NodeProto  # its graph attributes are empty: see `bodies`
    bodies: Mapping[str, "Graph"]  # the graphs of If, Loop and Scan, by attribute

    @classmethod
    def of(cls, proto: NodeProto, name: str | None = None, bodies: Mapping[str, "Graph"] | None = None) -> "Node":
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        return cls(name or proto.name, proto.op_type, domain, (*proto.input,), (*proto.output,), proto, bodies or {})

    @classmethod
    def make(
        cls,
        op: str,
        inputs: Iterable[str],
        outputs: Iterable[str],
        name: str,
        attributes: Mapping[str, Any] | None = None,
        domain: str | None = None,
    ) -> "Node":
        proto = helper.make_node(op, list(inputs), list(outputs), name, domain=domain)
        proto.attribute.extend(helper.make_attribute(key, value) for key, value in (attributes or {}).items())
        return cls.of(proto)

    def rewired(self, inputs: Iterable[str] | None = None, outputs: Iterable[str] | None = None) -> "Node":
        proto = copied(self.proto)
        if inputs is not None:
            proto.input[:] = list(inputs)
        if outputs is not None:
            proto.output[:] = list(outputs)
        return Node.of(proto, self.name, self.bodies)

    @cached_property
    def operator(self) -> str:
        """The operator by domain and name: "Relu", or "com.microsoft.Gelu"."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        """The attributes that are set, bodies apart. Text is str, lists are tuples, tensors stay protos."""
        return {a.name: attribute_value(a) for a in self.proto.attribute if a.name not in self.bodies}

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Every tensor that the node needs: its inputs, and what its bodies take from outside."""
        captured = (name for body in self.bodies.values() for name in body.free_names)
        return tuple(name for name in dict.fromkeys((*self.inputs, *captured)) if name)

    def __repr__(self) -> str:
        return f"{self.op} {self.name!r}"

    def to_proto(self, *, addressed: bool = False) -> NodeProto:
        """The node with its bodies. `addressed` writes the unique name in place of the file's."""
        rename = addressed and self.name != self.proto.name
        if not (self.bodies or rename):
            return self.proto
        proto = copied(self.proto)
        if rename:
            proto.name = self.name
        for attribute in proto.attribute:
            if attribute.name in self.bodies:
                attribute.g.CopyFrom(self.bodies[attribute.name].to_proto(addressed=addressed))
        return proto


def attribute_value(attribute: AttributeProto) -> Any:
    """The attribute as a Python value. One that refers to a function's attribute reads "@name"."""
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    if attribute.type == AttributeProto.UNDEFINED:
        return None
    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(item.decode(errors="replace") if isinstance(item, bytes) else item for item in value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes in the file's order, which need not be sorted, or even valid. Change it with `dataclasses.replace`."""

    nodes: tuple[Node, ...] = ()
    inputs: tuple[ValueInfoProto, ...] = ()  # old files list their weights here too: see `fed`
    outputs: tuple[ValueInfoProto, ...] = ()
    initializers: Mapping[str, TensorProto] = field(default_factory=dict)
    value_info: tuple[ValueInfoProto, ...] = ()  # as declared, so perhaps stale
    rest: GraphProto = field(default_factory=GraphProto)  # name, sparse initializers, unknown fields
    shadowed_at: tuple[int, ...] = ()  # where `rest.initializer`, whose names come again later, stood in the file

    @cached_property
    def weight_names(self) -> frozenset[str]:
        return frozenset(self.initializers) | {sparse.values.name for sparse in self.rest.sparse_initializer}

    @cached_property
    def fed(self) -> tuple[ValueInfoProto, ...]:
        """The inputs that a caller must give."""
        return tuple(value for value in self.inputs if value.name not in self.weight_names)

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return tuple(value.name for value in self.fed)

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(value.name for value in self.outputs)

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def consumers(self) -> Mapping[str, list[Node]]:
        """The nodes that read each tensor. A tensor that none reads is absent."""
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.reads:
                readers.setdefault(name, []).append(node)
        return readers

    @cached_property
    def free_names(self) -> tuple[str, ...]:
        """Tensors used here and not defined here: an outer graph's, or dangling."""
        defined = {*self.producers, *self.weight_names, *self.input_names}
        return tuple(name for name in dict.fromkeys((*self.consumers, *self.output_names)) if name not in defined)

    @cached_property
    def ordered(self) -> tuple[Node, ...]:
        """The nodes in run order, as near to the file's as can be. Those in or behind a cycle come last."""
        made_at = {name: index for index, node in enumerate(self.nodes) for name in node.outputs}
        needs = [{made_at[name] for name in node.reads if name in made_at} for node in self.nodes]
        if all(max(needed, default=-1) < index for index, needed in enumerate(needs)):
            return self.nodes
        followers: list[list[int]] = [[] for _ in needs]
        for index, needed in enumerate(needs):
            for earlier in needed:
                followers[earlier].append(index)
        ready, order = [index for index, needed in enumerate(needs) if not needed], []
        while ready:
            order.append(done := heapq.heappop(ready))
            for index in followers[done]:
                needs[index].discard(done)
                if not needs[index]:
                    heapq.heappush(ready, index)
        order += [index for index, needed in enumerate(needs) if needed]
        return tuple(self.nodes[index] for index in order)

    def graphs(self) -> Iterator["Graph"]:
        """This graph and all bodies inside it."""
        yield self
        for node in self.nodes:
            for body in node.bodies.values():
                yield from body.graphs()

    def upstream(self, tensors: Iterable[str], stop: Iterable[str] = ()) -> tuple[Node, ...]:
        """The nodes needed to compute the tensors from `stop`, inputs and weights, in run order."""
        seen, found, pending = set(stop), set(), list(tensors)
        while pending:
            name = pending.pop()
            if name not in seen and (node := self.producers.get(name)):
                seen.add(name)
                found.add(node)
                pending += node.reads
        return tuple(node for node in self.ordered if node in found)

    def downstream(self, tensors: Iterable[str]) -> tuple[Node, ...]:
        """The nodes that depend on the tensors, in run order."""
        found, pending = set(), list(tensors)
        while pending:
            for node in self.consumers.get(pending.pop(), ()):
                if node not in found:
                    found.add(node)
                    pending += node.outputs
        return tuple(node for node in self.ordered if node in found)

    def substituted(self, changes: Mapping[str, Iterable[Node]]) -> "Graph":
        """The graph with each named node, here or in a body, replaced by the given ones. Itself if none is here."""
        nodes: list[Node] = []
        for node in self.nodes:
            if node.name in changes:
                nodes += changes[node.name]
            elif node.bodies:
                bodies = {key: body.substituted(changes) for key, body in node.bodies.items()}
                nodes.append(node if bodies == node.bodies else replace(node, bodies=bodies))
            else:
                nodes.append(node)
        return self if tuple(nodes) == self.nodes else replace(self, nodes=tuple(nodes))

    def to_proto(self, *, addressed: bool = False) -> GraphProto:
        proto = copied(self.rest)
        proto.node.extend(node.to_proto(addressed=addressed) for node in self.nodes)
        proto.input.extend(self.inputs)
        proto.output.extend(self.outputs)
        tensors = list(self.initializers.values())
        for number, tensor in enumerate(self.rest.initializer):
            tensors.insert(self.shadowed_at[number] if number < len(self.shadowed_at) else 0, tensor)
        del proto.initializer[:]
        proto.initializer.extend(tensors)
        proto.value_info.extend(self.value_info)
        return proto
