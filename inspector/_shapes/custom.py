"""The results of custom operators, of which the file's declarations are the only witness."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from inspector._core.findings import Finding
from inspector._graph.graph import Graph, Node
from inspector._graph.types import TensorType
from inspector._shapes.sizes import names_in
from inspector._shapes.values import UNKNOWN, Value, declared, tensor


class Declarations:
    def __init__(self, graph: Graph) -> None:
        self._types = {value.name: value.type for value in (*graph.value_info, *graph.outputs)}

    def outputs(self, node: Node, reads: Iterable[Value]) -> Iterator[tuple[str, Value]]:
        """Element types as declared, and as much of the shapes as shows no sign of being stale."""
        inputs = dict(zip(node.reads, reads))
        is_stale = any(self._is_contradicted(name, value) for name, value in inputs.items())
        sizes = [size for value in inputs.values() for size in value.shape or ()]
        axes = frozenset().union(*map(names_in, sizes))
        is_measured = all(None not in (value.type.shape or ()) and value.shape is not None for value in inputs.values())
        for name in filter(self._types.__contains__, node.outputs):
            said = declared(self._types[name])
            if said.container:
                yield name, UNKNOWN
            elif is_stale or not said.shape:  # exporters write () for a shape that they do not know
                yield name, tensor(said.elem, None)
            else:
                # Where a dynamic axis of the inputs is not named again, any number may be its size at the export.
                has_numbers = is_measured and axes <= frozenset().union(*map(names_in, said.shape))
                kept = (
                    size if (has_numbers if isinstance(size, int) else names_in(size) <= axes) else None
                    for size in said.shape
                )
                yield name, tensor(said.elem, tuple(kept)).settled()

    def _is_contradicted(self, name: str, value: Value) -> bool:
        said, found = TensorType.of(self._types[name]).shape if name in self._types else None, value.type.shape
        if not said or found is None:
            return False
        pairs = zip(said, found)
        return len(said) != len(found) or any(isinstance(a, int) and b is not None and a != b for a, b in pairs)


def with_doubts(graph: Graph, values: Mapping[str, Value], findings: list[Finding]) -> list[Finding]:
    """A mismatch behind a custom operator may be the fault of its declaration, and says so."""
    if not any(finding.rule == "shape_mismatch" for finding in findings):
        return findings
    custom = {finding.node for finding in findings if finding.rule == "custom_operator"}
    names = [name for node in graph.nodes if node.name in custom for name in node.outputs]
    behind = {node.name for node in graph.downstream(name for name in names if values.get(name, UNKNOWN).shape)}
    doubt = " This rests on a shape that the file declares for a custom operator, which may be the wrong one."
    return [
        replace(found, message=found.message + doubt)
        if found.rule == "shape_mismatch" and found.node in behind
        else found
        for found in findings
    ]
