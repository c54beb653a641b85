"""The table of the model's tensors beside their twins."""

from collections.abc import Iterator
from typing import Any

from inspector._compare.distance import is_numeric, max_error, nonfinite_counts
from inspector._compare.evidence import Evidence, Reports
from inspector._compare.explanation import Explanation
from inspector._compare.twins import Pair
from inspector._graph.modules import module_path, source_line

COLUMNS = ("name", "node", "op", "status", "error", "max_error", "nan", "inf", "depth", "shape", "module", "source")
COLUMNS += ("reference_op", "reference_strides")  # type: ignore[assignment]


def twin_of(evidence: Evidence, explanation: Explanation | None, name: str) -> Pair | None:
    """A tensor that is off is paired only where its twin is certain, or clearly closer than chance."""
    pairing = evidence.pairing
    pair = pairing.confirmed(name)
    known = explanation.witness.get(name) if explanation else None
    known = evidence.expected.get(name, known)
    if known is not None and is_numeric(known) and known.size:
        exact = evidence.twins.closest(known, 0.0, varies=name not in evidence.capture.fixed)
        if exact and exact.confirmed:
            same = pair and evidence.twins.print_of(pair.step) == evidence.twins.print_of(exact.step)
            return pair if same else Pair(exact.step, 0, False)
    return pair or (pairing.off(name) if name in _reached(evidence, explanation) else None)


def _reached(evidence: Evidence, explanation: Explanation | None) -> frozenset[str]:
    """What a fault can reach. Elsewhere a near twin is a coincidence, such as a product before its bias."""
    if explanation is None:
        return frozenset()
    cache = evidence.__dict__.setdefault("_reached", {})
    if explanation.culprit not in cache:
        graph = evidence.capture.graph
        nodes = (
            (explanation.culprit, *graph.downstream(explanation.culprit.outputs))
            if explanation.culprit
            else graph.nodes
        )
        cache[explanation.culprit] = frozenset(name for node in nodes for name in node.outputs)
    return cache[explanation.culprit]


def layer_rows(evidence: Evidence, explanation: Explanation | None, reports: Reports) -> Iterator[tuple[Any, ...]]:
    if evidence.sample.refused:
        return
    capture, depths = evidence.capture, dict[str, int]()
    nan = float("nan")
    for node in capture.graph.ordered:
        depth = 1 + max((depths.get(name, 0) for name in node.reads), default=0)
        for name in node.outputs:
            if not name or name not in capture.values:
                continue
            pair = twin_of(evidence, explanation, name)
            if name in capture.fixed and name not in reports and (pair is None or capture.is_stored(name)):
                continue
            depths[name] = 0 if name in capture.fixed else depth
            value, step = capture.values[name], pair.step if pair else None
            theirs = evidence.expected.get(name) if step is None else evidence.run.value(step)
            nans, infinities = nonfinite_counts(value)
            status, error, worst = "unpaired", nan, nan
            if is_numeric(value) and is_numeric(theirs) and theirs.size == value.size:
                worst = max_error(value, theirs)
                error = pair.error if pair and pair.confirmed else evidence.twins.error(value, step) if step else nan
                status = "match" if pair and pair.confirmed else "mismatch"
            if name in reports:
                status = reports[name].status
                error = nan if reports[name].relative_error is None else reports[name].relative_error
            elif nans or (infinities and worst == float("inf")):
                status = "nonfinite"
            yield (
                *(
                    name,
                    capture.origin(node),
                    node.op,
                    status,
                    error,
                    worst,
                    nans,
                    infinities,
                    depth,
                    capture.shape(name),
                ),
                step.module if step and step.module is not None else module_path(node),
                (step and step.source) or source_line(node),
                step and step.op,
                step and step.strides,
            )
