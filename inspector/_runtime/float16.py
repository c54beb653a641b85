"""float16 on the CPU, where onnxruntime computes chains of such nodes in float32.

That hides overflow which other hardware would have. It also means that a cut between two segments would round a
value which a whole run does not, so a float32 copy crosses the cut in its place.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import TensorProto

from inspector._graph.document import Document
from inspector._graph.graph import Node


def is_float16(value: Any) -> bool:
    return getattr(value, "dtype", None) == np.float16


def uses_float16(document: Document, nodes: Iterable[Node]) -> bool:
    graph = document.graph
    inputs = {value.name for value in graph.fed if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    for node in nodes:
        if node.op == "Cast" and node.attributes.get("to") == TensorProto.FLOAT16:
            return True
        for name in node.reads:
            if name in inputs or (
                name in graph.initializers and graph.initializers[name].data_type == TensorProto.FLOAT16
            ):
                return True
    return False


def wide_name(name: str) -> str:
    return f"{name}:float32"


def narrowing(name: str) -> Node:
    """Makes the tensor from its float32 copy. onnxruntime drops this rounding where the reader computes in float32."""
    return Node.make("Cast", [wide_name(name)], [name], f"{name}:narrow", {"to": TensorProto.FLOAT16})


def widening(name: str) -> list[Node]:
    """Makes the float32 copy. onnxruntime would keep the rounding if the Cast itself made an output of the graph."""
    cast = Node.make("Cast", [name], [f"{name}:wide"], f"{name}:widen", {"to": TensorProto.FLOAT})
    return [cast, Node.make("Identity", cast.outputs, [wide_name(name)], f"{name}:copy")]
