"""Trying changes on the suspects, with cached inputs, until the tensors after one of them match the reference."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from inspector._compare.align.pairing import Pairing
from inspector._compare.align.suspects import HEAVY, MOVES, Suspect
from inspector._compare.measure.distance import sample, sample_errors
from inspector._compare.measure.evidence import Evidence
from inspector._compare.measure.outputs import as_array, judge
from inspector._compare.measure.tolerance import Tolerance
from inspector._compare.search.candidates import attributes, constants, operators, weights  # noqa: F401  (they register)
from inspector._compare.search.candidates.registry import COPIED, PROPOSERS, Proposer
from inspector._compare.search.changes import Change
from inspector._core.errors import counted
from inspector._core.progress import report
from inspector._graph.graph import Node
from inspector._graph.types import is_float

MOST_TRIALS = 1500
MOST_SECONDS = 40.0  # so that a huge model still gets an answer; the finding says when the search was cut short


@dataclass(frozen=True)
class Gain:
    """What matches the reference now and did not before."""

    twins: Mapping[str, np.ndarray]  # the reference's values, by the model's tensor, in run order
    outputs: int  # how many of those are outputs that now pass

    @property
    def convincing(self) -> bool:
        """One tensor can match by a shortcut, such as a whole GELU in place of its first node. Two cannot."""
        return bool(self.outputs) or len(self.twins) > 1

    def __str__(self) -> str:
        first, *rest = self.twins
        others = f" and {counted(len(rest), 'more tensor')} after it match" if rest else " matches"
        return f"{first!r}{others}"


@dataclass(frozen=True)
class Lead:
    change: Change
    gain: Gain


class Trials:
    """`wrong` has the tensors that fail, each with the values that it should have where those are known."""

    def __init__(
        self, evidence: Evidence, tolerance: Tolerance, wrong: Mapping[str, Any], suspects: Sequence[Suspect]
    ) -> None:
        self.evidence, self.tolerance, self.wrong, self.suspects = evidence, tolerance, wrong, suspects
        self.capture, self.pairing = evidence.capture, evidence.pairing
        self.count, self.cut_short = 0, False
        self.partial: Lead | None = None  # the best that helped but did not convince
        self._deadline = time.monotonic() + MOST_SECONDS
        self._tried: set[Any] = set()
        self._after: dict[tuple[Node, ...], list[Node]] = {}

    @property
    def exhausted(self) -> bool:
        self.cut_short |= self.count >= MOST_TRIALS or time.monotonic() > self._deadline
        return self.cut_short

    def search(self) -> Lead | None:
        for cost, suspect, change in self._changes(self.suspects):
            if self.exhausted:
                break
            if not (gain := self.gain_of(change)):
                continue
            if change.step is None and all(v.dtype.kind in "biu" and v.size < 4 for v in gain.twins.values()):
                continue  # a guess hits so few whole numbers by chance
            # The reference's own values for the very call that is contradicted need no second witness.
            faithful = cost == COPIED and suspect.tier == 0 and change.cause != "operator"
            if gain.convincing or faithful:
                return self._further_up(self._at_source(self._simplest(Lead(change, gain))))
            if self.partial is None and (change.cause in ("attribute", "weights") or cost == COPIED):
                self.partial = Lead(change, gain)
        return None

    def _at_source(self, lead: Lead) -> Lead:
        """Where the change puts a constant in place of a computed input, the fault may be in that computation."""
        capture, node = self.capture, lead.change.node
        kept = {name for new in lead.change.nodes[node] for name in new.inputs}
        computed = [name for name in node.inputs if name in capture.fixed and name not in kept]
        makers = {maker for name in computed for maker in capture.cone(name, capture.is_stored, through_shape=False)}
        for _, _, change in self._changes([suspect for suspect in self.suspects if suspect.node in makers]):
            if self.exhausted:
                break
            if not any(edit.method in ("set_input", "replace_weight") for edit in change.edits):
                gain = self.gain_of(change)
                if gain and gain.twins.keys() >= lead.gain.twins.keys():
                    return Lead(change, gain)
        return lead

    def _further_up(self, lead: Lead) -> Lead:
        """Of two Transposes in a row either can be made to fit. The one that differs from the reference's is wrong."""
        node: Node | None = lead.change.node
        while lead.change.step is None and node and node.op in MOVES:
            node = self.capture.graph.producers.get(node.inputs[0])
            if node and node.op == "Transpose" and (pair := self.pairing.confirmed(node.inputs[0])):
                suspect = Suspect(node, 0, tuple(self.pairing.twins.following([pair.step], set(), 1)), None, True)
                for change in self._proposed(attributes.the_references_arguments, suspect):
                    if (gain := self.gain_of(change)) and len(gain.twins) >= len(lead.gain.twins):
                        return Lead(change, gain)
        return lead

    def _changes(self, suspects: Sequence[Suspect]) -> Iterator[tuple[int, Suspect, Change]]:
        order = [
            (cost + suspect.tier, cost, rank, number)
            for rank, suspect in enumerate(suspects)
            for number, (cost, _) in enumerate(PROPOSERS)
        ]
        for _, cost, rank, number in sorted(order):
            suspect = suspects[rank]
            if suspect.node.outputs and not suspect.node.bodies:
                for change in self._proposed(PROPOSERS[number][1], suspect):
                    if (key := _key(change)) not in self._tried:
                        self._tried.add(key)
                        yield cost, suspect, change

    def _proposed(self, proposer: Proposer, suspect: Suspect) -> Iterator[Change]:
        # A guess need not fit: the node may be invalid, or the reference's argument of a kind that ONNX cannot hold.
        with suppress(ArithmeticError, IndexError, TypeError, ValueError):
            yield from filter(None, proposer(self.pairing, suspect))

    def _simplest(self, lead: Lead) -> Lead:
        """Leave out each part of the change that is not needed."""
        for change in lead.change.simpler():
            gain = self.gain_of(change)
            if gain and len(gain.twins) >= len(lead.gain.twins) and gain.outputs >= lead.gain.outputs:
                return self._simplest(Lead(change.but(step=lead.change.step, numbers=lead.change.numbers), gain))
        return lead

    def gain_of(self, change: Change) -> Gain | None:
        self.count += 1
        report("Trying changes", self.count)
        changed = tuple(change.nodes)
        window = self.window(changed, 0, 0)
        own = change.applied_to(window)
        first = self.capture.run(own, change.constants)
        if first.failure or all(self._as_before(name, first.values) for node in changed for name in node.outputs):
            return None
        # Run on from the new values, a little at first and further only where that shows a gain.
        made, branch, ran = dict(first.values), self.pairing.branch(), set(window)
        branch.add(own, made)
        blind = not self.evidence.run.steps
        for heavy, most in ((10**9, 10**9),) if blind else ((1, 24), (3, 64)):
            nodes = [node for node in self.window(changed, heavy, most) if node not in ran]
            execution = self.capture.run(nodes, made)
            made.update(execution.values)
            branch.add(nodes, made)
            ran.update(nodes)
            gain = self.gain_in(branch, made, changed)
            if gain is None or execution.failure:
                return gain
        return gain

    def gain_in(self, branch: Pairing, values: Mapping[str, Any], changed: tuple[Node, ...]) -> Gain | None:
        twins, run = self.pairing.twins, self.evidence.run
        reached = {name for node in (*changed, *self._descendants(changed)) for name in node.outputs}
        found: dict[Any, tuple[str, np.ndarray]] = {}
        for name in branch.proven:
            if (pair := branch.pairs[name]) is None:
                continue
            if name in self.capture.fixed and (not is_float(values[name].dtype) or not pair.step.reads):
                continue  # a constant that was copied from the reference has a twin, of course
            if name in reached and (key := twins.print_of(pair.step)) not in self.pairing.claimed and key not in found:
                found[key] = name, np.asarray(run.value(pair.step)).reshape(values[name].shape)
        checked = [name for name in self.wrong if name in values and name in reached]
        mended = [name for name in checked if self._passes(name, as_array(values[name]))]
        matched = dict(found.values()) | {name: self.wrong[name] for name in mended}
        return Gain(matched, len(mended)) if matched else None

    def _passes(self, name: str, value: np.ndarray) -> bool:
        expected = self.wrong[name]
        if expected is None or value.shape != expected.shape:
            return False
        # Among many suspects, some change would hit a few labels or flags by chance.
        if value.dtype.kind in "biu" and len(set(sample(expected).tolist())) < 6 and len(self.suspects) > 12:
            return False
        if value.size > 2**16 and sample_errors(sample(value), sample(expected)[None])[0] > 0.3:
            return False  # far off, which a sample shows for much less
        return not judge(name, value, expected, self.tolerance, self.evidence.precision).failed

    def _as_before(self, name: str, values: Mapping[str, Any]) -> bool:
        if name not in values:
            return True
        old, new = self.capture.values.get(name), values[name]
        return isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and np.array_equal(old, new)

    def _descendants(self, changed: tuple[Node, ...]) -> list[Node]:
        if changed not in self._after:
            names = [name for node in changed for name in node.outputs if name]
            self._after[changed] = list(self.capture.graph.downstream(names))
        return self._after[changed]

    def window(self, changed: tuple[Node, ...], heavy: int, most: int) -> list[Node]:
        """The changed nodes, their first descendants, and whatever those need that the failed run did not reach."""
        capture = self.capture
        nodes, last = set(changed), max(capture.positions[node] for node in changed)
        for node in self._descendants(changed):
            if capture.positions[node] > last:
                heavy -= node.op in HEAVY
                most -= any(name not in capture.fixed for name in node.outputs)
                if heavy < 0 or most < 0 or (most == heavy == 0):
                    break
            nodes.add(node)
        for name in {name for node in nodes for name in node.reads if name not in capture.values}:
            nodes.update(capture.cone(name, capture.values.__contains__))
        return sorted(nodes, key=capture.positions.__getitem__)


def _key(change: Change) -> tuple[Any, ...]:
    protos = tuple(new.proto.SerializeToString() for news in change.nodes.values() for new in news)
    values = tuple((a.shape, sample(a).tobytes() if a.size else b"") for a in change.constants.values())
    return protos, values
