"""Positions for the parts of one group, from Graphviz. It is given numbers only, so equal structures share a layout,
and no name can be mistaken for its syntax."""

import threading
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from inspector._core.errors import InspectorError
from inspector._views.picture.wiring import BORDER

Point = tuple[float, float]

_POINTS_PER_INCH = 72
_RANK_GAP = 18  # an edge between parts spans two
_TALLEST = (
    6000  # Graphviz keeps a cell's size in 16 bits, and prints five digits; taller parts are stretched afterwards
)
_PORT_WIDTH = 2
_graphviz = threading.Lock()


class Shape(NamedTuple):
    width: int
    height: int
    entries: tuple[int, ...] = ()  # the x of each port
    exits: tuple[int, ...] = ()


class Edge(NamedTuple):
    tail: int  # a shape's position, or BORDER
    tail_port: int | None
    head: int
    head_port: int | None


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    corners: tuple[Point, ...]  # the top left of each shape
    entries: tuple[float, ...]  # the x of the group's own ports
    exits: tuple[float, ...]
    routes: tuple[tuple[Point, ...], ...]  # cubic Béziers, one run per edge


class NoGraphviz(InspectorError):
    """pygraphviz has no wheel for some systems, and only this drawing needs it."""


def require_graphviz() -> Any:
    try:
        import pygraphviz
    except ImportError as error:
        raise NoGraphviz(
            f"Drawing the graph needs pygraphviz, which could not be imported ({error}). Install it with "
            "`pip install pygraphviz` or from conda-forge. The workbench's Netron tab works without it."
        ) from error
    return pygraphviz


def has_graphviz() -> bool:
    try:
        require_graphviz()
    except NoGraphviz:
        return False
    return True


@lru_cache(maxsize=4096)
def lay_out(shapes: tuple[Shape, ...], edges: tuple[Edge, ...], entries: int, exits: int) -> Layout:
    with _graphviz:
        graph = require_graphviz().AGraph(string="\n".join(_source(shapes, edges, entries, exits)))
        lines = [line.split() for line in graph.draw(format="plain", prog="dot").decode().splitlines()]
        graph.close()
    width, height = (float(value) * _POINTS_PER_INCH for value in lines[0][2:4])

    def point(x: str, y: str) -> Point:
        return float(x) * _POINTS_PER_INCH, height - float(y) * _POINTS_PER_INCH

    centres = {line[1]: point(*line[2:4]) for line in lines if line[0] == "node"}
    stretch = _Stretch([(centres[f"n{index}"][1], shape.height) for index, shape in enumerate(shapes)])
    corners = []
    for index, shape in enumerate(shapes):
        x, y = centres[f"n{index}"]
        corners.append((round(x - shape.width / 2), round(stretch(y) - shape.height / 2)))
    entry_x, exit_x = (
        [round(centres[f"{side}{i}"][0]) for i in range(n)] for side, n in (("i", entries), ("o", exits))
    )
    splines = {}
    for line in lines:
        if line[0] == "edge":
            values = line[4 : 4 + 2 * int(line[3])]
            splines[int(line[-1][1:], 16)] = [(x, stretch(y)) for x, y in map(point, values[::2], values[1::2])]
    height = round(stretch(height))

    def end(part: int, port: int | None, near: Point | None, *, is_tail: bool) -> Point:
        """Exactly on the port or the box, so that an edge joins its continuation beyond a border."""
        if part == BORDER:
            return (entry_x[port or 0], 0) if is_tail else (exit_x[port or 0], height)
        (left, top), shape = corners[part], shapes[part]
        if port is not None:
            return (left + shape.exits[port], top + shape.height) if is_tail else (left + shape.entries[port], top)
        if near is None:
            return left + shape.width / 2, top + shape.height * is_tail
        return near[0], min(max(near[1], top), top + shape.height)

    routes = []
    for index, edge in enumerate(edges):
        spline = splines.get(index)  # dot gives up on an edge now and then
        first = end(edge.tail, edge.tail_port, spline[0] if spline else None, is_tail=True)
        last = end(edge.head, edge.head_port, spline[-1] if spline else None, is_tail=False)
        middle = (first[1] + last[1]) / 2
        is_short = 0 < last[1] - first[1] <= 2 * _RANK_GAP + 4
        between = spline[1:-1] if spline and not is_short else [(first[0], middle), (last[0], middle)]
        routes.append((first, *between, last))
    return Layout(round(width), height, tuple(corners), tuple(entry_x), tuple(exit_x), tuple(routes))


class _Stretch:
    """Maps a y of the layout, in which no part is taller than `_TALLEST`, to the true one."""

    def __init__(self, parts: list[tuple[float, int]]) -> None:
        self._extra: dict[int, int] = {}
        for centre, height in parts:
            if height > _TALLEST:
                rank = next((known for known in self._extra if abs(known - centre) < 10), round(centre))
                self._extra[rank] = max(self._extra.get(rank, 0), height - _TALLEST)
        self._centres = sorted(self._extra)

    def __call__(self, y: float) -> float:
        begun = self._centres[: bisect(self._centres, y + _TALLEST / 2)]
        return y + sum(self._extra[centre] * min(1.0, (y - centre) / _TALLEST + 0.5) for centre in begun)


def _source(shapes: tuple[Shape, ...], edges: tuple[Edge, ...], entries: int, exits: int) -> Iterator[str]:
    yield "digraph {"
    yield f"graph [ranksep={_RANK_GAP / _POINTS_PER_INCH}, nodesep=0.3, nslimit=8, mclimit=0.5]"
    yield 'node [shape=box, fixedsize=true, label=""] edge [dir=none]'
    for side, rank, count in (("i", "source", entries), ("o", "sink", exits)):
        if count:
            yield f"{{rank={rank} node [width=0.02, height=0.02] {' '.join(f'{side}{i}' for i in range(count))}}}"
    for index, shape in enumerate(shapes):
        height = min(shape.height, _TALLEST)
        if shape.entries or shape.exits:
            yield f"n{index} [shape=plain, fixedsize=false, label=<{_table(shape, height)}>]"
        else:
            yield f"n{index} [width={shape.width / _POINTS_PER_INCH:.4f}, height={height / _POINTS_PER_INCH:.4f}]"
    for index, (tail, tail_port, head, head_port) in enumerate(edges):
        start = f"i{tail_port}" if tail == BORDER else f"n{tail}" + ("" if tail_port is None else f":o{tail_port}:s")
        end = f"o{head_port}" if head == BORDER else f"n{head}" + ("" if head_port is None else f":i{head_port}:n")
        # The colour is how an edge is known again in the output.
        yield f'{start} -> {end} [minlen={1 if BORDER in (tail, head) else 2}, color="#{index:06x}"]'
    yield "}"


def _table(shape: Shape, height: int) -> str:
    """An empty table of the shape's size, with a narrow cell at each port: dot's only way to place ports."""
    table = '<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0">{}</TABLE>'

    def cell(width: int, height: int, port: str = "") -> str:
        return f'<TD FIXEDSIZE="TRUE" WIDTH="{min(max(width, 1), 65535)}" HEIGHT="{height}"{port}></TD>'

    def row(side: str, ports: tuple[int, ...], height: int) -> str:
        cells, reached = [], 0
        for x, index in sorted((x, index) for index, x in enumerate(ports)):
            cells += [cell(x - _PORT_WIDTH // 2 - reached, height), cell(_PORT_WIDTH, height, f' PORT="{side}{index}"')]
            reached = x + _PORT_WIDTH // 2
        cells.append(cell(shape.width - reached, height))
        return f"<TR><TD>{table.format('<TR>' + ''.join(cells) + '</TR>')}</TD></TR>"

    return table.format(row("i", shape.entries, height // 2) + row("o", shape.exits, height - height // 2))
