"""Tensors as a size and a span of time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from inspector._graph.graph import Graph, Node
from inspector._graph.types import element_bits
from inspector._runtime.sizing import Sizes
from inspector._training.step import TrainingStep


def occupancy(first: np.ndarray, last: np.ndarray, sizes: np.ndarray, length: int) -> np.ndarray:
    """The bytes alive at each of `length` moments. Both ends of a lifetime count."""
    changes = np.zeros(length + 1, np.int64)
    np.add.at(changes, first, sizes)
    np.subtract.at(changes, last + 1, sizes)
    return np.cumsum(changes[:-1])


@dataclass(frozen=True, eq=False)
class Lifetimes:
    moments: Sequence[str]  # what runs at each position
    names: Sequence[str]
    kinds: Sequence[str]
    sizes: np.ndarray
    first: np.ndarray
    last: np.ndarray
    alignments: np.ndarray

    @classmethod
    def of(cls, moments: Sequence[str], rows: Sequence[tuple[str, str, int, int, int, int]]) -> "Lifetimes":
        numbers = np.array([row[2:] for row in rows], np.int64).reshape(-1, 4)
        return cls(moments, [row[0] for row in rows], [row[1] for row in rows], *numbers.T.copy())

    def live_bytes(self) -> np.ndarray:
        return occupancy(self.first, self.last, self.sizes, max(len(self.moments), 1))


def is_weight(node: Node) -> bool:
    return (node.op, node.domain) == ("Constant", "")


def spans(graph: Graph, order: Sequence[Node]) -> dict[str, tuple[int, int]]:
    """The first and last position of each input and computed tensor, when the nodes run in this order."""
    first = dict.fromkeys(graph.input_names, 0)
    first |= {name: at for at, node in enumerate(order) if not is_weight(node) for name in node.outputs if name}
    last = {name: at for at, node in enumerate(order) for name in node.reads}
    last |= dict.fromkeys(graph.output_names, len(order) - 1)
    return {name: (at, max(at, last.get(name, at))) for name, at in first.items()}


def peak_in_order(graph: Graph, order: Sequence[Node], nbytes: Mapping[str, int]) -> int:
    rows = [(name, "", nbytes[name], *span, 1) for name, span in spans(graph, order).items()]
    return int(Lifetimes.of([node.name for node in order], rows).live_bytes().max())


def graph_lifetimes(graph: Graph, sizes: Sizes) -> Lifetimes:
    kinds = dict.fromkeys(graph.output_names, "output") | dict.fromkeys(graph.input_names, "input")

    def alignment(name: str) -> int:
        return max((element_bits(sizes.types[name].elem_type) or 8) // 8, 1) if name in sizes.types else 1

    rows = [
        (name, kinds.get(name, "activation"), sizes.nbytes[name], *span, alignment(name))
        for name, span in spans(graph, graph.ordered).items()
    ]
    return Lifetimes.of([node.name for node in graph.ordered], rows)


def step_lifetimes(step: TrainingStep) -> Lifetimes:
    """What the step allocates. A weight's gradient stays until the end, for the optimiser."""
    last = [len(step.operations) - 1 if s.kind == "weight gradient" else s.dies for s in step.storages]
    for save in step.saves:
        if save.storage is not None:
            last[save.storage] = max(last[save.storage], save.released)
    rows = []
    for index, storage in enumerate(step.storages):
        if storage.born >= 0 and storage.nbytes:
            name = storage.name if storage.kind == "weight gradient" else f"{storage.name}#{index}"
            alignment = min(storage.nbytes & -storage.nbytes, 16)  # no element is wider than this
            rows.append((name, storage.kind, storage.nbytes, storage.born, last[index], alignment))
    return Lifetimes.of([f"{op.module}:{op.name}".lstrip(":") for op in step.operations], rows)
