"""The type of every tensor in a document."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx

from inspector._graph.document import Document
from inspector._graph.findings import Finding
from inspector._graph.types import TensorType


@dataclass(frozen=True, eq=False)
class Shapes:
    types: Mapping[str, TensorType]  # every tensor of the main graph and of its bodies
    findings: tuple[Finding, ...]  # what makes the graph invalid, each at its root


def infer(document: Document, previous: Shapes | None = None) -> Shapes:
    """`previous`, the result for the document before an edit, saves the work on what the edit did not reach."""
    graph = onnx.shape_inference.infer_shapes(document.skeleton(), data_prop=True).graph
    types = {name: TensorType() for body in document.graph.graphs() for name in body.producers}
    types |= {value.name: TensorType.of(value.type) for value in (*graph.value_info, *graph.input, *graph.output)}
    types |= {tensor.name: TensorType(tensor.data_type, tuple(tensor.dims)) for tensor in graph.initializer}
    return Shapes(types, ())
