"""Forms that compute something slightly different, for a node that has no exact one."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from inspector._compare.runtime_faults.bench import Bench
from inspector._compare.runtime_faults.forms.general import in_type
from inspector._compare.runtime_faults.forms.sketch import Form, sketched
from inspector._core.edits import Edit
from inspector._graph.graph import Node
from inspector._graph.schema import attribute_specs, effective_attributes


def near_forms(bench: Bench, node: Node) -> Iterator[Form]:
    """The node with another value for one attribute that has a few choices, or in float32 in place of float64."""
    opsets = bench.document.opsets
    values = effective_attributes(node, opsets)
    for name, spec in attribute_specs(node.op, node.domain, opsets.get(node.domain)).items():
        for choice in spec.choices or () if spec.kind in ("int", "string") and name in values else ():
            if choice != values[name]:
                yield Form(f"{name}={choice!r}", (Edit("set_attributes", (node.name,), {name: choice}),))
    wide, narrow = np.dtype(np.float64), np.dtype(np.float32)
    if any(getattr(bench.value(name), "dtype", None) == wide for name in node.reads):
        yield from sketched(bench, node, "float32 in place of float64", partial(in_type, old=wide, new=narrow))
