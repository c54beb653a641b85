"""What each node computes and moves in one run."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from onnx import TensorProto

from inspector._graph.document import Document
from inspector._graph.graph import Node
from inspector._graph.types import TensorType
from inspector._model.model import Model
from inspector._runtime.options import Runtime
from inspector._runtime.sizing import at_input_sizes, tensor_sizes
from inspector._runtime.unfold import unfold
from inspector._shapes.costs import VIEWS, arithmetic

_READS_NO_VALUES = VIEWS | {"Constant", "Shape", "Size"}
_READS_WHAT_IT_RETURNS = ("Gather", "GatherElements", "GatherND", "Slice")


class Counts(NamedTuple):
    """None is unknown."""

    macs: int | None
    flops: int | None
    moved: int | None  # bytes read and written, if the node ran on its own


def total(values: Iterable[int | None]) -> int | None:
    known = list(values)
    return None if None in known else sum(known)  # type: ignore[arg-type]


def profiled_nodes(document: Document) -> dict[str, Node]:
    """Those of the main graph and its bodies. A function's nodes count for its call."""
    return {node.name: node for graph in document.graph.graphs() for node in graph.ordered}


def count_work(model: Model, feeds: Mapping[str, Any], runtime: Runtime) -> dict[str, Counts]:
    """A node in a loop counts once per iteration, and one in a branch that is not taken not at all."""
    bound = at_input_sizes(model, feeds)
    flat = unfold(bound._document, feeds, runtime)
    types = tensor_sizes(bound if flat.document is bound._document else Model(flat.document), feeds, runtime).types
    parts: dict[str, list[Counts]] = {name: [] for name in profiled_nodes(model._document)}
    for node in flat.document.graph.nodes:
        name = flat.node_origins.get(node.name, node.name)
        if name not in parts:  # from a function: "call/node"
            name = node.name
            while name and name not in parts:
                name = name.rpartition("/")[0]
        work = arithmetic(node, types)
        parts.get(name, []).append(Counts(work and work.macs, work and work.flops, _moved(node, types)))
        for inner in (inner for body in node.bodies.values() for graph in body.graphs() for inner in graph.nodes):
            parts.get(flat.node_origins.get(inner.name, inner.name), []).append(Counts(None, None, None))
    return {name: Counts(*(total(part[i] for part in found) for i in range(3))) for name, found in parts.items()}


def _moved(node: Node, types: Mapping[str, TensorType]) -> int | None:
    if node.op in _READS_NO_VALUES:
        return 0
    names = (*node.outputs, *node.inputs[1:]) if node.op in _READS_WHAT_IT_RETURNS else node.reads
    sizes = [types.get(name, TensorType()).nbytes for name in (*names, *node.outputs) if name]
    return total(size if isinstance(size, int) else None for size in sizes)


def count_parameters(model: Model) -> dict[str, int]:
    """A weight counts for the first node that reads it. Shapes, indices and masks are no parameters."""
    document = model._document
    nodes = profiled_nodes(document).values()
    weights = {name for graph in document.graph.graphs() for name in graph.weight_names}
    weights |= {name for node in nodes if node.op == "Constant" for name in node.outputs if model._type(name).size != 1}
    counts = {}
    for node in nodes:
        own = [model._type(name) for name in weights.intersection(node.inputs)]
        weights.difference_update(node.inputs)
        sizes = (known.size for known in own if known.elem_type not in (TensorProto.INT64, TensorProto.BOOL))
        counts[node.name] = sum(size for size in sizes if isinstance(size, int))
    return counts
