"""`oi.check_shapes`: inferred shapes against those of a real run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inspector._core import display
from inspector._core.findings import Finding
from inspector._core.plain import plain
from inspector._files.frames import frame
from inspector._graph.types import TensorType
from inspector._model.loading import ModelLike, load
from inspector._model.model import Model
from inspector._runtime.execute import execute
from inspector._runtime.inputs import axis_sizes, prepare_inputs
from inspector._runtime.options import Runtime
from inspector._runtime.store import ValueStore
from inspector._runtime.values import type_of
from inspector._shapes.sizes import evaluate
from inspector._shapes.values import UNKNOWN, Value

if TYPE_CHECKING:
    import pandas as pd

_STATUSES = ("match", "partial", "mismatch", "not run")
_COLUMNS = ("tensor", "node", "status", "inferred", "actual", "inferred_dtype", "actual_dtype")


@dataclass(frozen=True, eq=False, repr=False)
class ShapeCheck:
    """For each tensor that a node of the main graph makes, whether inference got it right."""

    model: Model
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    _rows: tuple[tuple[Any, ...], ...]

    @property
    def counts(self) -> dict[str, int]:
        """The number of tensors by status."""
        counts = Counter(row[2] for row in self._rows)
        return {status: counts[status] for status in _STATUSES}

    @property
    def summary(self) -> str:
        """The counts as a sentence."""
        counts = self.counts
        words = {"partial": "inferred only in part", "mismatch": "not as inferred", "not run": "not run"}
        rest = "".join(f"; {counts[status]:,} {text}" for status, text in words.items() if counts[status])
        return f"{counts['match']:,} of {len(self._rows):,} tensors are as inferred{rest}."

    def to_frame(self) -> pd.DataFrame:
        """One row per tensor: node, status, inferred, actual, inferred_dtype, actual_dtype."""
        return frame(self._rows, _COLUMNS)

    def to_dict(self) -> dict[str, Any]:
        """The summary, the counts, the findings and the table, in JSON's types."""
        facts = {name: getattr(self, name) for name in ("summary", "counts", "notes", "findings")}
        return plain(facts | {"tensors": [dict(zip(_COLUMNS, row)) for row in self._rows]})

    def __repr__(self) -> str:
        return "\n".join([f"ShapeCheck: {self.summary}", *(f"  {line}" for line in (*self.findings[:5], *self.notes))])

    def _repr_html_(self) -> str:
        return display.html(self)


def check_shapes(
    model: ModelLike, inputs: Any = None, *, dims: Mapping[str, int] | None = None, runtime: Runtime | None = None
) -> ShapeCheck:
    """Run the model and compare every tensor's shape and type with the inferred one.

    Args:
        model: A path, a `Model`, or anything else that `oi.load` takes.
        inputs: As for `oi.run`. Left out, they are made up.
        dims: The sizes of named axes, for inputs that are made up.
        runtime: An `oi.Runtime` for the run.

    Example:
        >>> oi.check_shapes("model.onnx", dims={"batch": 5}).counts
    """
    model = load(model)
    graph, inferred = model._document.graph, model._shapes.values
    given = prepare_inputs(model, inputs, dims=dims)
    run = execute(model._document, given.feeds, runtime=runtime, memory="mid", store=ValueStore(64 << 20))
    axes, findings = axis_sizes(model, given.feeds)
    rows = []
    wrong: set[str] = set()
    for node in graph.ordered:
        for name in filter(None, node.outputs):
            value = inferred.get(name, UNKNOWN)
            actual = type_of(run.values[name]) if name in run.values else None
            status = "not run" if actual is None else status_of(value, actual, axes)
            said = value.type
            rows.append(
                (name, node.name, status, said.shape, actual and actual.shape, said.dtype, actual and actual.dtype)
            )
            if status == "mismatch":
                if wrong.isdisjoint(node.reads):
                    message = (
                        f"{node} made {name!r} as {actual}, where {said} was inferred. The run is right, and the "
                        "inference is wrong."
                    )
                    findings.append(Finding("wrong_inference", "warning", node.name, message))
                wrong.add(name)
    return ShapeCheck(model, (*run.findings, *findings), given.notes, tuple(rows))


def status_of(value: Value, actual: TensorType, axes: Mapping[str, int]) -> str:
    """ "match", "partial" where what is known is right, or "mismatch"."""
    if value.container == "optional":
        return "match" if actual.container == "optional" else status_of(value.element or UNKNOWN, actual, axes)
    if value.container or actual.container:
        return "match" if value.container == actual.container else "mismatch" if value.elem else "partial"
    if value.elem and value.elem != actual.elem_type:
        return "mismatch"
    if value.shape is None or actual.shape is None:
        return "partial"
    sizes = [evaluate(size, axes) for size in value.shape]
    if len(sizes) != len(actual.shape) or any(size not in (None, real) for size, real in zip(sizes, actual.shape)):
        return "mismatch"
    return "match" if value.elem and None not in sizes else "partial"
