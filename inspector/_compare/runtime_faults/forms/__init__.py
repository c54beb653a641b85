"""Other ways to write a node. Each is only a proposal, which `workarounds` measures before it is offered.

To add one, register a function with `@rewrites` in one of this folder's files.
"""

from collections.abc import Iterator

from inspector._compare.runtime_faults.bench import Bench
from inspector._compare.runtime_faults.forms import formulas, general, normalization, windows  # noqa: F401
from inspector._compare.runtime_faults.forms.approximate import near_forms
from inspector._compare.runtime_faults.forms.general import fusion_barriers
from inspector._compare.runtime_faults.forms.sketch import Form, registered_forms
from inspector._edit.equivalents import equivalents
from inspector._graph.graph import Node
from inspector._runtime.options import plain_runtime

__all__ = ["Form", "exact_forms", "fusion_barriers", "near_forms"]


def exact_forms(bench: Bench, node: Node) -> Iterator[Form]:
    """Those for this operator come first, since they are the cheapest to run."""
    yield from registered_forms(bench, node, for_any_operator=False)
    for description, edits in equivalents(bench.model, node, runtime=plain_runtime(bench.runtime)):
        yield Form(description, edits)
    yield from registered_forms(bench, node, for_any_operator=True)
