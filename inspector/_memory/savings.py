"""What the peak would be with operators that work in place, or with the nodes in another order."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from inspector._core.progress import check_cancelled
from inspector._graph.graph import Graph, Node
from inspector._memory.lifetimes import Lifetimes, is_weight, peak_in_order, spans
from inspector._shapes.costs import VIEWS

# Each output element depends on the same element of the input, or on its row, which is read before it is written.
_IN_PLACE = frozenset(
    """Abs Add And BatchNormalization Cast Ceil Celu Clip Cos Div Dropout Elu Erf Exp Floor Gelu GroupNormalization
    HardSigmoid HardSwish InstanceNormalization LayerNormalization LeakyRelu Log LogSoftmax Max Min Mish Mul Neg Not Or
    PRelu Pow RMSNormalization Reciprocal Relu Round Selu Sigmoid Sign Sin Softmax Softplus Softsign Sqrt Sub Sum Swish
    Tanh Where Xor""".split()  # noqa: SIM905
)
_CHOICES = 8  # how many of the ready nodes the search tries next
_SEARCH_STEPS = 30_000


def peak_in_place(graph: Graph, nbytes: Mapping[str, int]) -> int:
    """A view shares its input, and an elementwise node overwrites one that is dead. Inputs are the caller's."""
    lives = spans(graph, graph.ordered)
    homes = {name: name for name in lives}
    for at, node in enumerate(graph.ordered):
        output = next(iter(node.outputs), "")
        if node.domain or output not in lives or node.op not in VIEWS | _IN_PLACE:
            continue
        is_view = node.op in VIEWS
        for home in (homes[name] for name in node.inputs[: 1 if is_view else None] if name in homes):
            finished = lives[home][1] == at and home not in graph.input_names
            holds_output = any(homes.get(name) == home for name in graph.output_names)
            if nbytes[home] == nbytes[output] and (is_view or (finished and not holds_output)):
                homes[output] = home
                lives[home] = lives[home][0], max(lives[home][1], lives.pop(output)[1])
                break
    rows = [(name, "", nbytes[name], *span, 1) for name, span in lives.items()]
    return int(Lifetimes.of([node.name for node in graph.ordered], rows).live_bytes().max())


def better_order(graph: Graph, nbytes: Mapping[str, int]) -> Sequence[Node]:
    """The order with the lowest peak that was found: the file's own, unless another beats it."""

    def peak(order: Sequence[Node]) -> int:
        return peak_in_order(graph, order, nbytes)

    best = min([graph.ordered, _depth_first(graph, 1), _depth_first(graph, -1)], key=peak)
    return min([best, _beam_search(graph, best, nbytes)], key=peak)


def _depth_first(graph: Graph, direction: int) -> list[Node]:
    """Each node as late as it can run, with inputs taken from left to right or the other way."""
    order: list[Node] = []
    seen: set[Node] = set()
    ends = [node for node in graph.ordered if not any(name in graph.consumers for name in node.outputs)]
    pending = [(node, False) for node in ends[::-direction]]
    while pending:
        node, ready = pending.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += [(graph.producers[name], False) for name in node.reads[::-direction] if name in graph.producers]
    return order


class _Partial(NamedTuple):
    peak: int
    live: int
    ready: tuple[int, ...]
    trail: tuple  # (last node, the trail before it)


def _beam_search(graph: Graph, start: Sequence[Node], nbytes: Mapping[str, int]) -> Sequence[Node]:
    """Grow the orders with the lowest peak so far, a node at a time. Sets of nodes are bit masks."""
    nodes = [node for node in start if not is_weight(node)]
    width = min(64, _SEARCH_STEPS // max(len(nodes), 1))
    if width < 2:
        return start
    position = {node: at for at, node in enumerate(nodes)}
    sized = spans(graph, start)
    readers = {name: sum(1 << position[node] for node in graph.consumers.get(name, ())) for name in sized}
    makers = [{graph.producers[name] for name in node.reads if name in graph.producers} for node in nodes]
    needs = [sum(1 << position[maker] for maker in found if maker in position) for found in makers]
    followers = [{position[n] for name in node.outputs for n in graph.consumers.get(name, ())} for node in nodes]
    makes = [sum(nbytes[name] for name in node.outputs if name) for node in nodes]
    may_free = [
        [(readers[n], nbytes[n]) for n in (*node.reads, *node.outputs) if n in sized and n not in graph.output_names]
        for node in nodes
    ]
    given = sum(nbytes[name] for name in graph.input_names if readers[name])
    beam = {0: _Partial(0, given, tuple(at for at, needed in enumerate(needs) if not needed), ())}
    for _ in nodes:
        check_cancelled()
        grown: dict[int, tuple[int, int, int, _Partial]] = {}
        for done, partial in beam.items():
            for at in partial.ready[:_CHOICES]:
                now, live = done | 1 << at, partial.live + makes[at]
                peak = max(partial.peak, live)
                if now not in grown or peak < grown[now][0]:
                    grown[now] = (
                        peak,
                        live - sum(size for mask, size in may_free[at] if mask & now == mask),
                        at,
                        partial,
                    )
        beam = {}
        for now, (peak, live, at, partial) in sorted(grown.items(), key=lambda item: item[1][:3])[:width]:
            ready = {*partial.ready, *(later for later in followers[at] if needs[later] & now == needs[later])} - {at}
            beam[now] = _Partial(peak, live, tuple(sorted(ready)), (at, partial.trail))
    order, trail = [], next(iter(beam.values())).trail
    while trail:
        order.append(nodes[trail[0]])
        trail = trail[1]
    return [*filter(is_weight, start), *reversed(order)]
