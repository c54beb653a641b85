"""The edges between the parts of one group. A tensor that crosses the group's border has a port of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from inspector._views.picture.grouping import depths, is_shared, readers
from inspector._views.picture.items import Item, Tensor

BORDER = -1
_MOST_PORTS = 24
_MOST_RANKS_CROSSED = 1500  # by all edges together: dot adds a node for each crossing


class Link(NamedTuple):
    tail: int  # a part's position, or BORDER
    head: int
    tensor: Tensor


@dataclass(frozen=True)
class Wiring:
    """A tensor that a part reads and that has no link to it is drawn as a stub: a line of text in the reader's box."""

    links: tuple[Link, ...]
    incoming: tuple[tuple[Tensor, ...], ...]  # the ports of each part, should it be open
    outgoing: tuple[tuple[Tensor, ...], ...]
    linked: tuple[frozenset[Tensor], ...]  # all that reaches each part by a link


def wire(parts: Sequence[Item], incoming: Sequence[Tensor], outgoing: Sequence[Tensor]) -> Wiring:
    read_at, depth = readers(parts), depths(parts)
    wanted = {*read_at, *outgoing}
    made_at: dict[Tensor, list[int]] = {tensor: [BORDER] for tensor in incoming}
    for index, part in enumerate(parts):
        for tensor in filter(wanted.__contains__, part.makes):
            made_at.setdefault(tensor, []).append(index)  # both branches of an If make its output
    links = []
    for tensor, heads in read_at.items():
        if is_shared(heads, depth):
            nearest = min(depth[head] for head in heads)
            heads = [head for head in heads if depth[head] == nearest]
        links += [Link(tail, head, tensor) for tail in made_at.get(tensor, ()) for head in heads]
    links = _affordable(links, depth)
    links += [Link(tail, BORDER, tensor) for tensor in outgoing for tail in made_at.get(tensor, ()) if tail != BORDER]
    entering: list[dict[Tensor, None]] = [{} for _ in parts]
    leaving: list[dict[Tensor, None]] = [{} for _ in parts]
    for tail, head, tensor in links:
        if head != BORDER:
            entering[head][tensor] = None
        if tail != BORDER:
            leaving[tail][tensor] = None
    return Wiring(
        tuple(links),
        tuple(tuple(tensors)[:_MOST_PORTS] for tensors in entering),
        tuple(tuple(tensors)[:_MOST_PORTS] for tensors in leaving),
        tuple(map(frozenset, entering)),
    )


def _affordable(links: list[Link], depth: list[int]) -> list[Link]:
    """The links less the longest, where the graph is so dense that it could be neither laid out nor read."""
    spans = {(t, h): abs(depth[h] - (-1 if t == BORDER else depth[t])) for t, h, _ in links}
    total, kept = 0, set()
    for pair in sorted(spans, key=spans.__getitem__):
        total += spans[pair]
        if total > _MOST_RANKS_CROSSED:
            break
        kept.add(pair)
    return [link for link in links if link[:2] in kept]
