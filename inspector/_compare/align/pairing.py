"""Which of the model's tensors are right: those with a twin in the reference, within the noise that they inherit."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np

from inspector._compare.align.fingerprints import Pair, Print, Twins
from inspector._compare.measure.capture import Capture
from inspector._compare.measure.distance import is_numeric, relative_error, sample
from inspector._compare.measure.tolerance import Precision
from inspector._core.progress import report
from inspector._graph.graph import Node
from inspector._graph.types import is_float

NEAR = 0.7  # beyond this error, the closest tensor is no likelier a twin than any other
_MOST_RECHECKS = 60


class Pairing:
    """`proven` tensors are confirmed in a way that vouches for the nodes before them.

    A tensor of zeros, a mask, or a mere reshape of its input may be confirmed and yet prove nothing.
    """

    def __init__(self, capture: Capture, twins: Twins, precision: Precision) -> None:
        self.capture, self.twins, self.precision = capture, twins, precision
        self.pairs: MutableMapping[str, Pair | None] = {}
        self.claimed: set[Print] = set()
        self.proven: dict[str, None] = {}
        self.amplified: dict[str, float] = {}  # right in itself, but it enlarges the noise in its inputs
        self._noise: MutableMapping[str, float] = {}
        self._latest: MutableMapping[str, int] = {}  # the last step that the tensor is known to come after
        self._doubted: set[str] = set()
        self._rechecks = 0

    @classmethod
    def of(cls, capture: Capture, twins: Twins, precision: Precision) -> "Pairing":
        pairing = cls(capture, twins, precision)
        for name in capture.graph.input_names:
            pairing._pair(name, capture.values.get(name), None)
        for position, node in enumerate(nodes := capture.graph.ordered):
            if position % 64 == 0:
                report("Pairing tensors", position, len(nodes))
            pairing.add([node], capture.values, recheck=True)
        pairing._doubt_duplicates()
        return pairing

    def _doubt_duplicates(self) -> None:
        """Where more nodes compute a tensor than in the reference, one may be a Cos that should be a Sin."""
        twins, makers = self.twins, dict[Print, list[str]]()
        for name in self.proven:
            if (pair := self.pairs[name]) and name in self.capture.graph.producers:
                makers.setdefault(twins.print_of(pair.step), []).append(name)
        for key, names in makers.items():
            if len(names) > 1 and (pair := self.pairs[names[0]]):
                steps = twins.alike(pair.step)
                computed = [s for s in steps if all(twins.print_of(twins.run.steps[i]) != key for i in s.reads)]
                for name in names if len(names) > len(computed) else ():
                    del self.proven[name]

    def branch(self) -> "Pairing":
        """For a trial. It starts from what is known here, and its `proven` holds only what the trial adds."""
        other = Pairing(self.capture, self.twins, self.precision)
        other.pairs, other.claimed = ChainMap({}, self.pairs), set(self.claimed)
        other._noise, other._latest = ChainMap({}, self._noise), ChainMap({}, self._latest)
        return other

    def confirmed(self, name: str) -> Pair | None:
        pair = self.pairs.get(name)
        return pair if pair and pair.confirmed else None

    def off(self, name: str) -> Pair | None:
        """A twin that is close but clearly not the same, and that no other tensor matches."""
        pair = self.pairs.get(name)
        if pair and not pair.confirmed and pair.error < NEAR and self.twins.print_of(pair.step) not in self.claimed:
            return pair
        return None

    def add(self, nodes: Iterable[Node], values: Mapping[str, Any], *, recheck: bool = False) -> None:
        for node in nodes:
            if node.op != "Constant":
                for name in filter(None, node.outputs):
                    self._pair(name, values.get(name), node, recheck)

    def _pair(self, name: str, value: Any, node: Node | None, recheck: bool = False) -> None:
        reads = node.reads if node and node.op not in ("Shape", "Size") else ()
        noise = self._noise[name] = max((self._noise.get(read, 0.0) for read in reads), default=0.0)
        after = self._latest[name] = max((self._latest.get(read, -1) for read in reads), default=-1)
        doubted = any(read in self._doubted for read in reads)
        varies = name not in self.capture.fixed
        pair = None
        if is_numeric(value) and value.size and (varies or value.size > 8 or is_float(value.dtype)):
            precision = self.precision
            allowed = min(max(precision.floor, precision.growth * noise), precision.ceiling)
            allowed = allowed if is_float(value.dtype) else 0.0
            pair = self.twins.closest(value, allowed, varies=varies, after=after)
        self.pairs[name] = pair
        if pair and recheck and varies and not doubted and self.off(name) and pair.error < self.precision.ceiling:
            pair = self.pairs[name] = self._recheck(name, value, pair)
            doubted = not pair.confirmed
        if not (pair and pair.confirmed):
            if doubted:
                self._doubted.add(name)
            return
        key = self.twins.print_of(pair.step)
        earlier = [self.twins.print_of(p.step) for read in reads if (p := self.confirmed(read))]
        shaped = self.twins.shaped(pair.step, value.shape).shape == value.shape
        if _is_telling(value) or node is None:
            self._noise[name] = pair.error
            self._latest[name] = self.twins.alike(pair.step)[0].index if varies else after
            if node is None or (key not in earlier and shaped):
                self.proven[name] = None
        self.claimed.add(key)

    def _recheck(self, name: str, value: np.ndarray, pair: Pair) -> Pair:
        """A small jump in error is noise if it goes away on the reference's own inputs, or one ulp explains it."""
        self._rechecks += 1
        if self._rechecks > _MOST_RECHECKS:
            return pair
        error = self.twins.error(value, pair.step)
        if error <= self.precision.ceiling and self.is_locally_right(name, pair):
            self.amplified[name] = error
            return Pair(pair.step, error, True)
        return Pair(pair.step, error, False)

    def is_locally_right(self, name: str, pair: Pair) -> bool:
        capture = self.capture
        nodes = capture.cone(name, lambda tensor: tensor in capture.fixed or self.confirmed(tensor) is not None)
        if not nodes or len(nodes) > 40:
            return False
        exact = {}
        for read in {read for node in nodes for read in node.reads} - {name}:
            if (twin := self.confirmed(read)) and read not in capture.fixed:
                own = capture.values[read]
                exact[read] = np.asarray(self.twins.run.value(twin.step)).astype(own.dtype).reshape(own.shape)
        again = capture.run(nodes, exact).values.get(name)
        if again is None:
            return False
        error = self.twins.error(again, pair.step)
        if error <= (self.precision.floor if is_float(again.dtype) else 0):
            return True
        shaken = capture.run(nodes, {read: _shaken(array) for read, array in exact.items()}).values.get(name)
        return shaken is not None and error <= min(4 * relative_error(shaken, again), self.precision.ceiling)


def _shaken(array: np.ndarray) -> np.ndarray:
    """Each value moved to a neighbouring float."""
    if array.dtype.kind != "f":
        return array
    towards = np.random.default_rng(0).choice(np.array([-np.inf, np.inf], array.dtype), array.shape)
    return np.where(np.isfinite(array) & (array != 0), np.nextafter(array, towards), array)


def _is_telling(value: np.ndarray) -> bool:
    """Whether matching these values could not well be chance."""
    values = sample(value)
    if len(set(values.tolist())) < 3 < len(values) < value.size:
        values = value[value != values[0]].reshape(-1)[:128].astype(np.float64)  # sparse, perhaps
    values = values[np.abs(values) < 1e30]
    if len(values) < 3:
        return bool((values != np.round(values)).any())
    return len(set(values.tolist())) >= 3
