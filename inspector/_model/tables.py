"""A model's nodes and tensors as pandas tables."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from onnx import SparseTensorProto, TensorProto

from inspector._core.errors import InspectorError
from inspector._files.frames import frame
from inspector._graph.document import Document
from inspector._graph.graph import Node
from inspector._graph.modules import module_path
from inspector._graph.sources import reference_of
from inspector._graph.types import TensorType
from inspector._shapes.inference import Shapes

if TYPE_CHECKING:
    import pandas as pd


def node_table(document: Document, op: str | Iterable[str] | None) -> pd.DataFrame:
    if not (op is None or isinstance(op, Iterable)):
        raise InspectorError(f"op= takes an operator's name, such as 'Conv', or a list of them, not {op!r}.")
    wanted = None if op is None else {op} if isinstance(op, str) else set(op)
    present = {node.op for node in document.nodes.values()}
    spelled = {name.lower(): name for name in present}
    for name in (wanted or set()) - present:
        if isinstance(name, str) and name.lower() in spelled:  # an empty table would say that there are none
            raise InspectorError(f"No node is a {name!r}. Did you mean {spelled[name.lower()]!r}?")
    rows = [
        (node.name, node.op, module_path(node), node.inputs, node.outputs, shown_attributes(document, node))
        for node in document.nodes.values()
        if wanted is None or node.op in wanted or node.operator in wanted
    ]
    return frame(rows, ("name", "op", "module", "inputs", "outputs", "attributes"))


def shown_attributes(document: Document, node: Node) -> dict[str, Any]:
    """Attributes for people to read: small tensors by value, large ones and bodies by description."""
    shown = {name: _shown(document, value) for name, value in node.attributes.items()}
    return shown | {name: f"graph of {len(body.nodes):,} nodes" for name, body in node.bodies.items()}


def _shown(document: Document, value: Any) -> Any:
    if isinstance(value, SparseTensorProto):
        return f"sparse {TensorType(value.values.data_type, tuple(value.dims))}"
    if not isinstance(value, TensorProto):
        return value
    kind = TensorType(value.data_type, tuple(value.dims))
    if int(kind.size or 0) <= 16 and not reference_of(value):
        with suppress(InspectorError):  # a damaged one is among the model's findings
            return document.array(value).tolist()
    return str(kind)


def tensor_table(document: Document, shapes: Shapes) -> pd.DataFrame:
    main = document.graph
    origins: dict[str, tuple[str, str | None]] = dict.fromkeys(main.input_names, ("input", None))
    for graph in main.graphs():
        for name in (*graph.initializers, *sorted(graph.weight_names - graph.initializers.keys())):
            origins.setdefault(name, ("weight", None))
        for name in graph.input_names:
            origins.setdefault(name, ("activation", None))
        for name, node in graph.producers.items():
            origins.setdefault(name, ("constant" if node.op == "Constant" else "activation", node.name))
    for name in main.output_names:
        if name in main.producers:
            origins[name] = ("output", main.producers[name].name)
    rows = []
    for name, (kind, producer) in origins.items():
        known = shapes.types.get(name) or TensorType()
        rows.append((name, kind, known.dtype, known.shape, known.strides, known.size, known.nbytes, producer))
    return frame(rows, ("name", "kind", "dtype", "shape", "strides", "size", "bytes", "producer"))
