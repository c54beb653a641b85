"""All that can be found out about a model which is right on plain onnxruntime and not on the user's runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from inspector._compare.runtime_faults.bench import Bench, Judge
from inspector._compare.runtime_faults.locating import Fault, Located, locate
from inspector._compare.runtime_faults.workarounds import Approximation, Workaround, edited, nearest, work_around
from inspector._core.edits import Edit
from inspector._core.progress import report
from inspector._graph.graph import Node
from inspector._model.model import Model
from inspector._runtime.backends.protocol import FailureKind
from inspector._runtime.control import runs_simplest_model
from inspector._runtime.failure import Failure
from inspector._runtime.memory import Memory
from inspector._runtime.options import Runtime, plain_runtime
from inspector._runtime.unfold import unfold

_SECONDS_AFTER_A_HANG = 60  # for each part, since about half of them will hang too

# Why no node can be blamed: the runtime runs no model at all, or none with the file's versions, or lacks memory.
Obstacle = Literal["runs nothing", "versions", "memory"]


@dataclass(frozen=True)
class Defect:
    """A fault, and what can be done about it."""

    fault: Fault
    culprit: Node  # the fault's node or, if that is a call, a branch or a loop, the node at fault inside it
    workaround: Workaround | None
    approximation: Approximation | None


@dataclass(frozen=True)
class Investigation:
    bench: Bench
    failure: Failure | None  # of the whole file on the runtime
    obstacle: Obstacle | None = None
    defects: tuple[Defect, ...] = ()  # in run order
    complete: bool = False  # with right values in place of the defects, the outputs are right
    mended: bool = False  # with the workarounds in their place, the outputs are right

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(edit for defect in self.defects if defect.workaround for edit in defect.workaround.edits)


def investigate(
    model: Model,
    feeds: Mapping[str, Any],
    runtime: Runtime,
    judge: Judge,
    failure: Failure | None,
    *,
    memory: Memory = None,
) -> Investigation:
    """`failure` is why the runtime did not run the whole file, or None if it gave wrong values."""
    if failure and failure.kind is FailureKind.TIMED_OUT:
        runtime = replace(runtime, timeout=min(runtime.timeout or _SECONDS_AFTER_A_HANG, _SECONDS_AFTER_A_HANG))
    bench = Bench(model, feeds, runtime, judge, memory=memory)
    if obstacle := _obstacle(bench, failure):
        return Investigation(bench, failure, obstacle)
    located = locate(bench)
    if failure and not located.faults:
        located = locate(bench, dead_ends=True)
    found = Investigation(bench, failure, None, _defects(bench, located), located.complete)
    if found.defects and all(defect.workaround for defect in found.defects):
        return replace(found, mended=_is_mended(bench, found.edits))
    return found


def _obstacle(bench: Bench, failure: Failure | None) -> Obstacle | None:
    if failure and failure.kind is FailureKind.OUT_OF_MEMORY:
        return "memory"
    if runs_simplest_model(bench.runtime, bench.document):
        return None
    return "versions" if runs_simplest_model(bench.runtime) else "runs nothing"


def _defects(bench: Bench, located: Located) -> tuple[Defect, ...]:
    defects, hopeless = [], set()
    for number, fault in enumerate(located.faults):
        report("Looking for workarounds", number, len(located.faults))
        # Where every form has failed for one node, they are not tried again for each of its likes.
        likeness = repr([(node.op, node.domain, node.attributes) for node in fault.nodes])
        is_first = likeness not in hopeless
        workaround = work_around(bench, fault) if is_first else None
        if workaround is None:
            hopeless.add(likeness)
        approximation = nearest(bench, fault) if is_first and workaround is None else None
        defects.append(Defect(fault, _inside(bench, fault) or fault.node, workaround, approximation))
    return tuple(defects)


def _inside(bench: Bench, fault: Fault) -> Node | None:
    """The search again, on the part with its functions inlined and its branches and loops unfolded."""
    part = fault.outcome.part
    if not (fault.node.bodies or bench.document.function_of(fault.node)):
        return None
    flat = unfold(part.document, part.feeds, plain_runtime(bench.runtime), memory=bench.memory)
    if flat.document is part.document:
        return None
    inner = Bench(Model(flat.document), part.feeds, bench.runtime, Judge(bench.judge.relative), memory=bench.memory)
    first = next((each for each in locate(inner, first_only=True).faults if each.kind == fault.kind), None)
    return bench.document.nodes.get(flat.node_origins.get(first.node.name, "")) if first else None


def _is_mended(bench: Bench, edits: tuple[Edit, ...]) -> bool:
    model = edited(bench.model, edits)
    if model is None:
        return False
    part = replace(bench.part(bench.graph.output_names), document=model._document, feeds=bench.feeds)
    values, failure = bench.run(part)
    return not failure and not any(bench.is_wrong(name, value) for name, value in values.items())
