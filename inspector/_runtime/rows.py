"""The table of values that runs, traces and steps share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inspector._graph.frames import frame
from inspector._graph.graph import Node
from inspector._graph.types import TensorType
from inspector._runtime.statistics import Statistics, statistics
from inspector._runtime.values import type_of

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("node", "op", "dtype", "shape", *Statistics._fields)


@dataclass(frozen=True, slots=True)
class Row:
    node: str | None  # None for an input
    op: str | None
    type: TensorType
    statistics: Statistics

    @classmethod
    def of(cls, value: Any, node: Node | None, name: str | None = None) -> Row:
        """`name` stands for the node's own, where that is a copy's."""
        return cls(name or (node.name if node else None), node.op if node else None, type_of(value), statistics(value))

    def cells(self) -> tuple[Any, ...]:
        return self.node, self.op, self.type.dtype, self.type.shape, *self.statistics

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(_COLUMNS, self.cells()))


def row_table(rows: Mapping[str, Row]) -> pd.DataFrame:
    return frame(((name, *row.cells()) for name, row in rows.items()), ("tensor", *_COLUMNS))
