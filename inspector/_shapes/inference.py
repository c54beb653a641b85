"""The type of every tensor in a document, and what makes its graph invalid.

All of it is Python: onnx's own inference is C++ that an invalid attribute can crash or hang.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from inspector._core.findings import Finding
from inspector._graph.document import Document
from inspector._graph.types import TensorType
from inspector._shapes.custom import with_doubts
from inspector._shapes.structure import dangling_inputs
from inspector._shapes.unbound import with_unbound_inputs
from inspector._shapes.values import UNKNOWN, Value
from inspector._shapes.walk import Pass, Walk, merged


@dataclass(frozen=True, eq=False, repr=False)
class Shapes:
    types: Mapping[str, TensorType]  # every tensor of the main graph, its bodies and the functions that it calls
    findings: tuple[Finding, ...]  # each at its root; those of severity "error" make the graph invalid
    values: Mapping[str, Value]  # as `types`, with sizes that can be computed with
    _main: Pass = field(default_factory=Pass)
    _context: object = None  # all that the main graph's nodes depend on, besides what they read

    def constant(self, tensor: str) -> np.ndarray | None:
        """The contents of a small tensor that are the same in every run. Do not change the array."""
        return self.values.get(tensor, UNKNOWN).constant

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Shapes, (self.types, self.findings, self.values)


def infer(document: Document, previous: Shapes | None = None) -> Shapes:
    """`previous`, the result for the document before an edit, saves the work on what the edit did not reach."""
    context = (document.opsets, document.functions)
    main = Walk(document).main(previous._main if previous and previous._context == context else Pass())
    values = main.values
    if main.inner or main.called:
        values = merged(main.called) | merged(main.inner) | values
    findings = [*_missing_opset(document), *dangling_inputs(document.graph)]
    for function in document.functions:
        findings += dangling_inputs(function.graph)
    grouped = _grouped(document, with_doubts(document.graph, main.values, main.findings))
    findings += with_unbound_inputs(document.graph, main.values, grouped)
    return Shapes({name: value.type for name, value in values.items()}, tuple(findings), values, main, context)


def _missing_opset(document: Document) -> Iterator[Finding]:
    if "" not in document.opsets and document.header.ir_version >= 3:
        node = next((node for node in document.graph.nodes if not node.domain), None)
        if node:
            message = f"The model does not say which opset {node} and the others follow. Shapes assume the newest."
            yield Finding("missing_opset", "error", None, message)


def _grouped(document: Document, findings: list[Finding]) -> list[Finding]:
    """One finding for all uses of a custom operator, and for all calls of a function with a fault."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        key: object = (finding.rule, finding.node or finding.message)
        if finding.rule == "custom_operator" and finding.node:
            key = (finding.rule, document.nodes[finding.node].domain, document.nodes[finding.node].op)
        groups.setdefault(key, []).append(finding)
    return [
        replace(first, message=f"{first.message} The model uses it {len(rest) + 1:,} times.")
        if rest and first.rule == "custom_operator"
        else first
        for first, *rest in groups.values()
    ]
