"""One node on its way to another opset."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inspector._core.errors import InspectorError
from inspector._edit.patch import Patch
from inspector._graph.graph import Graph, Node
from inspector._graph.schema import attribute_specs


@dataclass
class Conversion:
    """Adapters change `inputs`, `outputs` and `values`, or add nodes."""

    patch: Patch
    graph: Graph
    node: Node
    op: str
    old: int
    new: int
    values: dict[str, Any] = field(default_factory=dict)  # attributes and named inputs; None clears
    moved: dict[str, Any] = field(default_factory=dict)  # inputs that were attributes
    before: list[tuple[Node, dict[str, Any]]] = field(default_factory=list)
    after: list[tuple[Node, dict[str, Any]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.inputs, self.outputs = list(self.node.inputs), list(self.node.outputs)

    def refusal(self, reason: str) -> InspectorError:
        return InspectorError(
            f"{self.node} cannot go from opset {self.old} to {self.new}: {reason}. "
            "Choose an opset nearer to the model's, or replace the node first."
        )

    def rises_to(self, version: int) -> bool:
        return self.old < version <= self.new

    def falls_below(self, version: int) -> bool:
        return self.new < version <= self.old

    def attribute(self, name: str) -> Any:
        """Its value in the old node, or its default there."""
        if any(each.name == name and each.ref_attr_name for each in self.node.proto.attribute):
            raise self.refusal(f"its {name} is set by the function's caller")
        spec = attribute_specs(self.node.op, "", self.old).get(name)
        return self.node.attributes.get(name, spec.default if spec else None)

    def rank(self, position: int = 0) -> int:
        shape = self.patch.type(self.graph, self.node.inputs[position]).shape
        if shape is None:
            raise self.refusal(f"the rank of {self.node.inputs[position]!r} is not known")
        return len(shape)

    def constant(self, position: int) -> np.ndarray | None:
        """The value of an old input. None where it is left out."""
        name = self.node.inputs[position] if position < len(self.node.inputs) else ""
        value = self.patch.constant(self.graph, name) if name else None
        if name and value is None and not self.patch.function_of(self.graph):
            value = self.patch.model._shapes.constant(name)
        if name and value is None:
            raise self.refusal(f"its input {name!r} would have to be a constant")
        return value

    def move_to_input(self, attribute: str, name: str) -> None:
        value = self.attribute(attribute)
        self.values[attribute] = None
        self.moved[name] = value

    def move_to_attribute(self, position: int, name: str) -> None:
        if (value := self.constant(position)) is not None:
            is_list = attribute_specs(self.op, "", self.new)[name].kind.endswith("s")
            if value.size:
                self.values[name] = tuple(value.reshape(-1).tolist()) if is_list else value.reshape(-1).tolist()[0]
            self.inputs[position] = ""

    def prepend(self, op: str, position: int, **values: Any) -> None:
        node = self.patch.make(op, [self.inputs[position]], f"{self.inputs[position]}_{op}", self.node)
        self.before.append((node, values))
        self.inputs[position] = node.outputs[0]

    def follow(self, op: str, *inputs: str, **values: Any) -> None:
        result, self.outputs[0] = self.outputs[0], self.patch.fresh_tensor(f"{self.outputs[0]}_before_{op}")
        self.after.insert(0, (self.patch.make(op, [self.outputs[0], *inputs], [result], self.node), values))
