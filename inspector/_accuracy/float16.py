"""Making onnxruntime's CPU store float16, as a GPU or an NPU does.

On the CPU, a chain of float16 nodes is computed in float32, which hides overflow and most rounding. A tensor that is
put into a sequence and taken out again has to exist as float16, and the model still runs in one session.
"""

import numpy as np
from onnx import TensorProto, numpy_helper

from inspector._graph.document import Document
from inspector._graph.graph import Node
from inspector._model.model import Model

OPSET_WITH_SEQUENCES = 11


def float16_results(model: Model) -> dict[Node, list[str]]:
    """The nodes that compute float16 tensors, with those tensors."""
    found = {}
    for node in model._document.nodes.values():
        types = {name: model._type(name) for name in node.outputs if name and node.op != "Constant"}
        if names := [n for n, kind in types.items() if kind.elem_type == TensorProto.FLOAT16 and not kind.container]:
            found[node] = names
    return found


def storing_float16(model: Model) -> Document:
    """The document with every float16 result rounded before the next node reads it."""
    changes = {}
    for node, names in float16_results(model).items():
        outputs = [f"{name}:unrounded" if name in names else name for name in node.outputs]
        changes[node.name] = [node.rewired(outputs=outputs), *(each for name in names for each in _stored(name))]
    return model._document.substituted(changes)


def _stored(name: str) -> list[Node]:
    first, held = f"{name}:first", f"{name}:held"
    return [
        Node.make("Constant", [], [first], first, {"value": numpy_helper.from_array(np.array(0, np.int64))}),
        Node.make("SequenceConstruct", [f"{name}:unrounded"], [held], held),
        Node.make("SequenceAt", [held, first], [name], f"{name}:stored"),
    ]
